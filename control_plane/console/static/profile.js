// Posts the form without leaving the page, so that the chosen file stays in its input for the next step.
const form = document.getElementById("profile-form");
const columns = document.getElementById("profile-columns");
const results = document.getElementById("profile-results");
const statusText = document.getElementById("profile-status");
let pendingRequest = null;

function showError(message) {
  const notice = Object.assign(document.createElement("p"), { className: "notice error", role: "alert" });
  notice.textContent = message;
  results.replaceChildren(notice);
}

async function postForm(signal) {
  const response = await fetch(form.action, { method: "POST", body: new FormData(form), signal });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const newColumns = page.getElementById(columns.id).childNodes;
  // An error in the pool comes before the log is read, and must not discard the chosen columns.
  if (newColumns.length) columns.replaceChildren(...newColumns);
  results.replaceChildren(...page.getElementById(results.id).childNodes);
  if (results.children.length && !columns.querySelector(".badge.info")) results.focus();
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (pendingRequest) return;
  if (form.elements.log.files[0].size > Number(form.dataset.maxBytes)) {
    showError(form.dataset.tooLarge);
    return;
  }
  pendingRequest = new AbortController();
  statusText.textContent = form.dataset.busy;
  try {
    await postForm(pendingRequest.signal);
  } catch (error) {
    if (error.name !== "AbortError") showError(form.dataset.failed);
  }
  pendingRequest = null;
  statusText.textContent = "";
});

form.elements.log.addEventListener("change", () => {
  pendingRequest?.abort();
  columns.replaceChildren();
  results.replaceChildren();
});

const livePool = form.elements.pool;
const syncPoolInput = () => (form.elements.models.disabled = Boolean(livePool?.checked));
livePool?.addEventListener("change", syncPoolInput);
syncPoolInput();
