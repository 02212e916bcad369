// Saves the draft to the server automatically, and shows an alert whenever a save fails.
import { draft } from "./draft.js";
import { formatString, getElement, settings, strings } from "./page.js";

const SAVE_DELAY_MS = 400;
const RETRY_DELAY_MS = 5000;
const REQUEST_TIMEOUT_MS = 30_000;

const csrfInput = getElement("review").elements.csrf_token;
const fetchWithTimeout = (url, options) =>
  fetch(url, { redirect: "manual", signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS), ...options });
const isSignedOut = (response) => response.type === "opaqueredirect" || response.status === 401;

/** POST `fields` with the CSRF token. Resolve to the JSON response, with an `error` code on failure. */
export async function postForm(url, fields) {
  const sendRequest = () =>
    fetchWithTimeout(url, {
      method: "POST",
      body: new URLSearchParams({ ...fields, csrf_token: csrfInput.value }),
    });
  try {
    let response = await sendRequest();
    if (response.status === 400) {
      // A new session has a new CSRF token. Accept it only if the session belongs to the same user.
      response = await fetchWithTimeout(settings.urls.get_draft_author);
      if (response.ok) {
        const author = await response.json();
        if (author.name !== settings.user) return { error: "signedOut" };
        csrfInput.value = author.csrf_token;
        response = await sendRequest();
      }
    }
    if (isSignedOut(response)) return { error: "signedOut" };
    if (response.status === 403) return { error: "forbidden" };
    if (response.status === 413)
      return {
        error: "rejected",
        message: formatString(strings.tooLarge, { file: strings.code, size: settings.maxBytes / 2 ** 20 }),
      };
    const result = await response.json();
    return response.ok
      ? result
      : { ...result, error: response.status === 409 ? "draftConflict" : "rejected" };
  } catch {
    return { error: "failed" };
  }
}

let savedDraft = settings.isSaved ? { text: draft.text, base: draft.base } : {};
let savedTag = settings.isSaved ? settings.tag : "";
let saveFailure = null;
let saveTimer;
let saveQueue = Promise.resolve();
let isUnloading = false;

const isSaved = () => savedDraft.text === draft.text && savedDraft.base === draft.base;

/** Return whether a draft exists, either on the server or as unsaved changes. */
export const hasDraft = () => Boolean(savedTag) || !isSaved();

function renderSaveState() {
  getElement("save-state").textContent = saveFailure
    ? strings.notSaved
    : !isSaved()
      ? strings.saving
      : savedTag
        ? strings.saved
        : strings.noChanges;
  const notice = getElement("unsaved");
  notice.hidden = !saveFailure;
  if (!saveFailure) return;
  const text = formatString(strings[saveFailure.error], { user: settings.user, cause: saveFailure.message });
  if (notice.firstElementChild.textContent !== text) notice.firstElementChild.textContent = text;
  for (const action of notice.querySelectorAll("[data-when]"))
    action.hidden = !action.dataset.when.includes(saveFailure.error);
}

async function sendDraft() {
  clearTimeout(saveTimer);
  if (isUnloading || (isSaved() && !saveFailure)) return;
  const { text, base } = draft;
  const result = await postForm(settings.urls.save_draft, { source: text, base, seen: savedTag });
  saveFailure = result.error ? result : null;
  if (!saveFailure) [savedDraft, savedTag] = [{ text, base }, result.tag];
  else if (["failed", "signedOut"].includes(saveFailure.error))
    saveTimer = setTimeout(saveDraft, RETRY_DELAY_MS);
  renderSaveState();
}

/** Save the draft, and resolve to whether the server has its current text and base. */
export async function saveDraft() {
  do await (saveQueue = saveQueue.then(sendDraft));
  while (!saveFailure && !isUnloading && !isSaved());
  return !saveFailure;
}

/** Resolve a save conflict by overwriting the server's draft with this one. */
export function overwriteSavedDraft() {
  savedTag = saveFailure.tag;
  return saveDraft();
}

/** Reload the editor with the server's draft, dropping local changes. */
export function openSavedDraft() {
  isUnloading = true;
  location.assign(settings.urls.edit_draft);
}

/** Delete the server's draft and reload the editor. */
export async function discardDraft() {
  isUnloading = true;
  await saveQueue;
  const result = await postForm(settings.urls.discard_draft, { seen: savedTag });
  if (!result.error) return openSavedDraft();
  [isUnloading, saveFailure] = [false, result];
  renderSaveState();
}

draft.addEventListener("change", () => {
  clearTimeout(saveTimer);
  saveTimer = setTimeout(saveDraft, SAVE_DELAY_MS);
  renderSaveState();
});

addEventListener("focus", () => saveFailure && saveDraft());
addEventListener("beforeunload", (event) => {
  const isUneditedConflict =
    !draft.undoStack.length && !draft.redoStack.length && saveFailure?.error === "draftConflict";
  if (!isUnloading && !isSaved() && !isUneditedConflict) event.preventDefault();
});

// Defer link navigation until the pending save completes, which avoids the beforeunload prompt.
document.addEventListener("click", async (event) => {
  const link = event.target.closest("a[href]:not([target], [download], [href^='#'])");
  if (!link || isSaved() || saveFailure || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (await saveDraft()) location.assign(link.href);
});

renderSaveState();
saveDraft();
