// Has the server merge the live version into the draft, and asks the user to resolve each conflict.
import { postForm } from "./autosave.js";
import { draft } from "./draft.js";
import { formatString, getElement, settings, showNotification, strings } from "./page.js";

const dialog = getElement("merge-dialog");
const conflictList = getElement("conflicts");
const applyButton = getElement("apply-merge");
const getSelectedInputs = () => [...conflictList.querySelectorAll("input:checked")];

conflictList.onchange = () => {
  applyButton.disabled = getSelectedInputs().length < conflictList.children.length;
};
applyButton.onclick = () => dialog.close("apply");
getElement("cancel-merge").onclick = () => dialog.close();

/** Show the conflicts, and resolve to the chosen side of each, or to null if the user cancels. */
async function requestChoices(html) {
  // The server rendered this HTML and escaped its values.
  conflictList.replaceChildren(...new DOMParser().parseFromString(html, "text/html").body.children);
  applyButton.disabled = true;
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => (dialog.onclose = resolve));
  return dialog.returnValue
    ? Object.fromEntries(getSelectedInputs().map((input) => [input.name, input.value]))
    : null;
}

/** Merge version `live` into the draft as one undo step, and resolve to whether the draft has changed. */
export async function mergeVersion(live) {
  const { text, base } = draft;
  const choices = {};
  // A choice can cause another conflict: a route that is kept needs its models and a position.
  for (;;) {
    const fields = { source: text, base, live, choices: JSON.stringify(choices) };
    const result = await postForm(settings.urls.merge_draft, fields);
    if (result.error || text !== draft.text || base !== draft.base) {
      showNotification(result.message ?? strings.mergeFailed, { persistent: true });
      return false;
    }
    if (result.source) {
      draft.replace(result.source, { base: live });
      showNotification(formatString(strings.merged, { number: live }));
      return true;
    }
    const newChoices = await requestChoices(result.conflicts);
    if (!newChoices) return false;
    Object.assign(choices, newChoices);
  }
}
