// Keeps what the user has entered in any form across a switch of language, a new sign-in or a refusal. The
// entries stay in this tab's sessionStorage. Passwords are never stored, and no form is submitted.
(() => {
  const STORAGE_KEY = "gearplane-entries";
  const SKIPPED_TYPES = ["password", "hidden", "file", "submit", "button"];

  const isToggle = (field) => field.type === "checkbox" || field.type === "radio";
  const getAction = (form) => new URL(form.getAttribute("action") ?? "", location.href).pathname;
  const listForms = () => [...document.querySelectorAll("main form")];
  const listFields = (form) =>
    [...form.elements].filter(
      (field) =>
        field.matches("input[name], textarea[name], select[name]") &&
        !field.readOnly &&
        !SKIPPED_TYPES.includes(field.type) &&
        !/password|secret/.test(field.name),
    );
  // Tells apart forms with one action, such as one for each model.
  const listIdentifiers = (form) =>
    [...form.querySelectorAll("input[type=hidden]")].map(({ name, value }) => `${name}=${value.slice(0, 200)}`);

  function isEdited(field) {
    if (isToggle(field)) return field.checked !== field.defaultChecked;
    if (!field.options) return field.value !== field.defaultValue;
    return field.selectedIndex !== Math.max(0, [...field.options].findIndex((option) => option.defaultSelected));
  }

  /** Store the edited fields of `forms`. `cause` is "submit" or "language". */
  function storeEntries(forms, cause) {
    // After a submit, a required checkbox is a confirmation of a page that may have changed.
    const shouldStore = (field) => isEdited(field) && !(cause === "submit" && isToggle(field) && field.required);
    const snapshots = forms.map((form) => ({
      action: getAction(form),
      identifiers: listIdentifiers(form).filter((identifier) => !identifier.startsWith("csrf_token=")),
      fields: listFields(form)
        .filter(shouldStore)
        .map(({ name, value, checked }) => ({ name, value, checked })),
    }));
    writeState({ cause, forms: snapshots.filter(({ fields }) => fields.length) });
  }

  function readState() {
    try {
      return JSON.parse(sessionStorage.getItem(STORAGE_KEY));
    } catch {
      return null; // storage is blocked
    }
  }

  function writeState(state) {
    try {
      sessionStorage.removeItem(STORAGE_KEY);
      if (state?.forms.length) sessionStorage.setItem(STORAGE_KEY, JSON.stringify(state));
    } catch {
      // Storage is blocked or full. The server's page still displays the entries.
    }
  }

  /** Fill in the form that matches `snapshot` best, and return whether there is one. */
  function restoreForm({ action, identifiers, fields }) {
    const countMatches = (form) => listIdentifiers(form).filter((item) => identifiers.includes(item)).length;
    const [form] = listForms()
      .filter((candidate) => getAction(candidate) === action)
      .sort((first, second) => countMatches(second) - countMatches(first));
    if (!form) return false;
    // What the user typed before this script loaded is newer than the snapshot.
    const editedFields = listFields(form).filter(isEdited);
    for (const { name, value, checked } of fields) {
      const field = listFields(form).find((item) => item.name === name && (!isToggle(item) || item.value === value));
      if (!field || editedFields.includes(field)) continue;
      if (isToggle(field)) field.checked = checked;
      else field.value = value;
      field.closest("details")?.setAttribute("open", "");
      field.dispatchEvent(new Event("input", { bubbles: true }));
    }
    return true;
  }

  function restoreEntries() {
    const url = new URL(location);
    const isAfterRefusal = url.searchParams.has("unsent"); // set in unsent_forms.py
    if (isAfterRefusal) {
      url.searchParams.delete("unsent");
      history.replaceState(history.state, "", url);
    }
    const state = readState();
    if (!state) return;
    if (document.querySelector("[data-unsent-form]") || isAwaitingSignIn())
      return writeState({ ...state, cause: "session" });
    writeState(null);
    if (state.cause === "submit" && !isAfterRefusal) {
      if (document.querySelector("#flashes .error")) state.forms.forEach(restoreForm);
      return;
    }
    const lostForms = state.forms.filter((snapshot) => !restoreForm(snapshot));
    const notice = document.getElementById(lostForms.length ? "entries-not-restored" : "entries-restored");
    notice.hidden = false;
    notice.querySelector("code")?.append(
      lostForms.flatMap(({ fields }) => fields.map(({ name, value }) => `${name}: ${value}`)).join("\n"),
    );
  }

  /** Send the entries of `form`, without its draft, to its `data-autosave` URL. */
  function autosaveForm(form) {
    const body = new URLSearchParams(new FormData(form));
    body.delete("source");
    navigator.sendBeacon(form.dataset.autosave, body);
  }

  const isSignedOut = !document.querySelector(".menu.account");
  const isAwaitingSignIn = () => isSignedOut && ["submit", "session"].includes(readState()?.cause);

  document.addEventListener("submit", ({ target, submitter }) => {
    const isPost = target.getAttribute("method") === "post" && submitter?.formMethod !== "dialog";
    if (isPost && !isSignedOut) storeEntries([target], "submit");
  });
  document.addEventListener("click", ({ target }) => {
    const language = target.closest("[data-language]")?.dataset.language;
    if (!language) return;
    if (!isAwaitingSignIn()) storeEntries(listForms(), "language");
    document.cookie = `language=${language}; path=/; max-age=31536000; samesite=lax`;
    location.reload();
  });
  document.addEventListener("change", ({ target }) => {
    if (target.form?.dataset.autosave) autosaveForm(target.form);
  });
  addEventListener("pagehide", () => {
    const form = document.activeElement?.closest("input")?.form;
    if (form?.dataset.autosave) autosaveForm(form);
  });

  restoreEntries();
})();
