// The editor's entry point: switches views, handles the toolbar, and submits the draft for review.
import { getErrors, validateDraft, validation } from "./validation.js";
import { codeView } from "./code_view.js";
import { draft } from "./draft.js";
import { mergeVersion } from "./merge.js";
import { modelsView } from "./models_view.js";
import {
  createElement,
  formatString,
  getElement,
  requestConfirmation,
  settings,
  showNotification,
  strings,
  toText,
} from "./page.js";
import { routesView } from "./routes_view.js";
import * as autosave from "./autosave.js";

const views = { routes: routesView, models: modelsView, code: codeView };
const tabs = [...document.querySelectorAll("[data-view]")];
const reviewForm = getElement("review");
const getActionButton = (name) => document.querySelector(`[data-action=${name}]`);
let currentView;

const canRenderView = () => currentView === "code" || Boolean(draft.data);

function showView(name) {
  currentView = name;
  sessionStorage.editorView = name;
  for (const tab of tabs) {
    const selected = tab.dataset.view === name;
    Object.assign(tab, { ariaSelected: selected, tabIndex: selected ? 0 : -1 });
    getElement(`${tab.dataset.view}-view`).hidden = !selected || !canRenderView();
  }
  getElement("parse-error").hidden = canRenderView();
  if (!canRenderView()) getElement("parse-error-message").textContent = draft.parseError;
  else if (name === "code") codeView.show();
  else views[name].reset();
}

function showLine(line) {
  showView("code");
  codeView.goToLine(line ?? 1);
}

function revealError({ path, line }) {
  if (currentView !== "code" && draft.data) {
    showView(path[0] === "models" ? "models" : "routes");
    if (views[currentView].reveal(path)) return;
  }
  showLine(line);
}

function renderToolbar() {
  getElement("base").textContent = draft.base
    ? formatString(strings.basedOn, { number: draft.base })
    : strings.firstVersion;
  getActionButton("undo").disabled = !draft.undoStack.length;
  getActionButton("redo").disabled = !draft.redoStack.length;
}

/** Locate an error by route name in the form views, and by line number otherwise. */
function describeLocation({ path: [section, index, ...rest], place: fieldPath, line }) {
  const name = currentView !== "code" && section === "routes" && toText(draft.data?.routes?.[index]?.name);
  return name ? [name, rest.join(".")] : [line && formatString(strings.line, { line }), fieldPath];
}

function renderValidation() {
  const errors = getErrors();
  const countLabel =
    errors.length === 1 ? strings.oneError : formatString(strings.errors, { count: errors.length });
  Object.assign(getElement("error-count"), { hidden: !errors.length, textContent: countLabel });
  getElement("problems").hidden ||= !errors.length;
  getElement("problems")
    .querySelector("ul")
    .replaceChildren(
      ...errors.map((error) =>
        createElement(
          "li",
          {},
          createElement(
            "button.link",
            { onclick: () => revealError(error) },
            [...describeLocation(error), error.message].filter(Boolean).join(": "),
          ),
        ),
      ),
    );
  getElement("editor").classList.toggle("invalid", errors.length > 0);
  for (const caption of document.querySelectorAll(".traffic-caption"))
    caption.textContent = validation.traffic?.caption ?? "";

  // The server rendered this HTML and escaped its values.
  const newSection = new DOMParser().parseFromString(validation.newer, "text/html").querySelector("section");
  const getVersionKey = (section) => JSON.stringify({ ...section?.dataset });
  if (getVersionKey(newSection) !== getVersionKey(getElement("stale-base").firstElementChild)) {
    getElement("stale-base").replaceChildren(newSection ?? "");
    getElement("conflict")?.remove();
  }
  if (canRenderView()) views[currentView].handleValidation();
}

async function importFile(file) {
  if (file.size > settings.maxBytes)
    return showNotification(
      formatString(strings.tooLarge, { file: file.name, size: settings.maxBytes / 2 ** 20 }),
      { persistent: true },
    );
  let text;
  try {
    text = new TextDecoder("utf-8", { fatal: true }).decode(await file.arrayBuffer());
  } catch {
    return showNotification(formatString(strings.notUtf8, { file: file.name }), { persistent: true });
  }
  if (
    autosave.hasDraft() &&
    !(await requestConfirmation(formatString(strings.confirmImport, { file: file.name }), strings.replace))
  )
    return;
  draft.replace(text.replace(/\r\n?/g, "\n"));
  showNotification(formatString(strings.imported, { file: file.name }));
}

const getLiveVersion = () => Number(getElement("stale-base").firstElementChild.dataset.live);

const actions = {
  undo: () => draft.undo(),
  redo: () => draft.redo(),
  retry: autosave.saveDraft,
  openSavedDraft: autosave.openSavedDraft,
  overwriteSavedDraft: autosave.overwriteSavedDraft,
  import: () => getElement("import").click(),
  export() {
    const href = URL.createObjectURL(new Blob([draft.text]));
    createElement("a", {
      href,
      download: `${settings.namespace}.${/^\s*\{\s*"/.test(draft.text) ? "json" : "yaml"}`,
    }).click();
    URL.revokeObjectURL(href);
  },
  async discard() {
    if (await requestConfirmation(strings.confirmDiscard, strings.discard)) autosave.discardDraft();
  },
  listErrors() {
    getElement("problems").hidden = false;
    getElement("problems").focus();
  },
  showParseError: () => showLine(draft.parseErrorLine ?? getErrors()[0]?.line),
  async merge(button) {
    button.disabled = true;
    const isMerged = await mergeVersion(getLiveVersion());
    button.disabled = false;
    if (!isMerged) return button.focus();
    getElement("stale-base").replaceChildren();
    getElement("conflict")?.remove();
    showView(currentView);
    getElement(`${currentView}-tab`).focus();
  },
  reviewAgainstLive: () =>
    autosave.hasDraft() ? submitReview(getLiveVersion()) : showNotification(strings.nothingToReview),
};

// The editor is inert until its handlers are attached, so that no click is dropped.
getElement("editor").inert = false;
getElement("editor").addEventListener("click", (event) => {
  const button = event.target.closest("[data-action]");
  button?.closest("details")?.removeAttribute("open");
  actions[button?.dataset.action]?.(button);
});

getElement("import").onchange = async ({ target }) => {
  if (target.files.length) await importFile(target.files[0]);
  target.value = "";
};

tabs.forEach((tab, index) => {
  tab.onclick = () => showView(tab.dataset.view);
  tab.onkeydown = ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    const next = step && tabs.at((index + step) % tabs.length);
    next?.focus();
    next?.click();
  };
});

document.addEventListener("keydown", (event) => {
  const action = { z: event.shiftKey ? "redo" : "undo", y: "redo" }[event.key?.toLowerCase()];
  if (!(event.ctrlKey || event.metaKey) || !action || event.target.matches("input, textarea, dialog *")) return;
  event.preventDefault();
  actions[action]();
});

/**
 * Open the review, against `reviewBase` if given. The draft keeps its own base, so that a merge is still
 * offered afterwards. It is saved first, to survive an abandoned review or an expired session.
 */
async function submitReview(reviewBase) {
  const button = reviewForm.querySelector("button");
  button.disabled = true;
  const [saved] = await Promise.all([autosave.saveDraft(), validateDraft()]);
  button.disabled = false;
  if (!saved) return getElement("unsaved").querySelector(":is(a, button):not([hidden])").focus();
  if (validation.text === draft.text && getErrors().length) return actions.listErrors();
  reviewForm.elements.source.value = draft.text;
  reviewForm.elements.base.value = reviewBase ?? draft.base;
  reviewForm.submit();
}

reviewForm.onsubmit = (event) => {
  event.preventDefault();
  submitReview();
};

draft.addEventListener("load", () => currentView !== "code" && showView(currentView));
draft.addEventListener("change", () => {
  renderToolbar();
  if (canRenderView()) views[currentView].handleChange();
});
validation.addEventListener("update", renderValidation);
validation.addEventListener("locate", ({ detail }) => showLine(detail));

// Replace the history entry, so that a reload shows the saved draft instead of repeating the GET of a version
// or the POST that opened this page.
history.replaceState(null, "", settings.urls.edit_draft);
showView(!draft.data ? "code" : sessionStorage.editorView in views ? sessionStorage.editorView : "routes");
renderToolbar();
reviewForm.querySelector("button").disabled = false;
validateDraft();
