// Persists the request in sessionStorage, so that the comparison survives a visit to the editor.
const form = document.getElementById("request");

if (form) {
  const storageKey = `playground ${form.dataset.storageKey}`;
  const MAX_STORED_LENGTH = 1_000_000;

  const listFilledFields = () =>
    [...new FormData(form)].filter(([name, value]) => value && name !== "csrf_token");

  function storeFields() {
    const fields = JSON.stringify(listFilledFields());
    sessionStorage.setItem(storageKey, fields.length < MAX_STORED_LENGTH ? fields : "[]");
  }

  form.addEventListener("input", storeFields);

  const errorNotice = document.getElementById("request-error");
  form.addEventListener("htmx:after:swap", ({ detail: { ctx } }) => {
    errorNotice.hidden = ctx.response.status < 400;
    const resultSummary = document.querySelector("#results :is([data-verdict], .stat-value)");
    document.getElementById("live-region").textContent = resultSummary?.textContent ?? "";
  });
  form.addEventListener("htmx:error", () => {
    errorNotice.hidden = false;
  });

  // A request that was typed or submitted before this script loaded is newer than the stored one.
  if (listFilledFields().length) storeFields();
  else
    for (const [name, value] of JSON.parse(sessionStorage.getItem(storageKey) ?? "[]")) {
      const field = form.elements[name];
      field[field.type === "checkbox" ? "checked" : "value"] = value;
      field.closest("details")?.setAttribute("open", "");
    }
  if (listFilledFields().length)
    addEventListener("load", () => {
      // htmx may not have initialized yet, and a native submit would load this page and submit again.
      htmx.process(form);
      form.requestSubmit();
    });
}
