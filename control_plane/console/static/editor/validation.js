// Validates the draft on the server, which returns errors or lint findings, replayed traffic, and whether the
// base version is still live.
import { postForm } from "./autosave.js";
import { draft } from "./draft.js";
import { createElement, settings, strings } from "./page.js";

const VALIDATION_DELAY_MS = 400;

/**
 * The latest result. Dispatches "update" after each response. `text` is the text that was validated, and
 * `traffic` belongs to the last valid text.
 */
export const validation = Object.assign(new EventTarget(), {
  text: null,
  remarks: [],
  traffic: null,
  newer: "",
});

/** Return the error-level diagnostics of the latest result. */
export const getErrors = () => validation.remarks.filter((diagnostic) => diagnostic.level === "error");

let validationTimer;
let validationQueue = Promise.resolve();
let isPending = false;

async function requestValidation() {
  if (!isPending) return;
  isPending = false;
  const { text, base } = draft;
  const result = await postForm(settings.urls.check_draft, { source: text, base });
  if (result.error || text !== draft.text || base !== draft.base) return;
  Object.assign(validation, result, { text, traffic: result.traffic ?? validation.traffic });
  validation.dispatchEvent(new Event("update"));
}

/** Validate the draft now. Requests are serialised, because a large draft is slow to validate. */
export function validateDraft() {
  clearTimeout(validationTimer);
  isPending = true;
  return (validationQueue = validationQueue.then(requestValidation));
}

/**
 * Return the traffic share and cost of a route or model under the draft, with those under the live version as
 * `live`. Return undefined if there is no traffic.
 */
export function getUsage(kind, name) {
  const { draft: draftTraffic, live } = validation.traffic ?? {};
  const lookUpUsage = (traffic) =>
    Object.hasOwn(traffic[kind], name) ? traffic[kind][name] : { share: 0, cost: "0" };
  return draftTraffic && { ...lookUpUsage(draftTraffic), live: lookUpUsage(live ?? draftTraffic) };
}

/**
 * Group the diagnostics by `getKey`. Lint runs only on a valid draft, so while there are errors the findings
 * in `previousGroups` are retained, which avoids a layout shift on each incomplete field.
 */
export function groupDiagnostics(previousGroups, getKey) {
  const groups = Map.groupBy(validation.remarks, getKey);
  for (const [key, diagnostics] of getErrors().length ? previousGroups : []) {
    groups.set(key, [
      ...(groups.get(key) ?? []),
      ...diagnostics.filter((diagnostic) => diagnostic.level !== "error"),
    ]);
  }
  return groups;
}

/** Render a list of diagnostics, omitting the first `depth` path segments. Return false if it is empty. */
export function renderDiagnostics(diagnostics, depth = 0) {
  const badgeClasses = { error: "bad", warning: "warn", note: "plain" };
  return (
    diagnostics.length > 0 &&
    createElement(
      "ul.diagnostics",
      {},
      diagnostics.map((diagnostic) => {
        const field = diagnostic.level === "error" && diagnostic.path.slice(depth).join(".");
        const showInCode = () =>
          validation.dispatchEvent(new CustomEvent("locate", { detail: diagnostic.line }));
        return createElement(
          `li.level-${diagnostic.level}`,
          {},
          createElement(`span.badge.${badgeClasses[diagnostic.level]}`, {}, strings.levels[diagnostic.level]),
          createElement(
            "span",
            {},
            field && [createElement("code", {}, field), ": "],
            diagnostic.message,
            " ",
            diagnostic.level === "error" &&
              createElement("button.link", { onclick: showInCode }, strings.showInCode),
          ),
        );
      }),
    )
  );
}

draft.addEventListener("change", () => {
  clearTimeout(validationTimer);
  validationTimer = setTimeout(validateDraft, VALIDATION_DELAY_MS);
});
addEventListener("focus", validateDraft);
