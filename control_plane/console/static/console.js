// A newly rendered button is disabled briefly, because an immediate click was aimed at the button it
// replaced.
const CLICK_GUARD_MS = 600;

function guardNewButtons(durationMs) {
  for (const form of document.querySelectorAll("[data-release-form]:not([data-guarded])")) {
    form.dataset.guarded = "";
    if (durationMs <= 0) continue;
    const buttons = form.querySelectorAll("button:enabled");
    const setDisabled = (disabled) =>
      buttons.forEach((button) => {
        button.disabled = disabled;
        button.classList.toggle("click-guard", disabled);
      });
    setDisabled(true);
    setTimeout(setDisabled, durationMs, false);
  }
}

// If this script loads late, the page's buttons have been visible since the first paint.
const [firstPaint] = performance.getEntriesByType("paint");
guardNewButtons(CLICK_GUARD_MS - (firstPaint ? performance.now() - firstPaint.startTime : 0));
document.addEventListener("htmx:after:swap", () => guardNewButtons(CLICK_GUARD_MS));

// Ignore the second click of a double click: the server would reject it, and that error would replace the
// first click's success message.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
});

let lastUpdate = new Date();

/** Show the stale-page notice when a poll fails, and hide it when one succeeds. */
function updateStaleNotice({ detail: { ctx, error } }) {
  if (ctx?.request.method !== "GET") return;
  const notice = document.getElementById("stale");
  notice.hidden = !error && ctx.response.status < 400;
  if (notice.hidden) lastUpdate = new Date();
  else notice.querySelector("time").textContent = lastUpdate.toLocaleTimeString();
}

document.addEventListener("htmx:after:request", updateStaleNotice);
document.addEventListener("htmx:error", updateStaleNotice);

function hasSelection(element) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(element, true);
}

// Skip a swap whose markup is unchanged, to preserve focus. Postpone one that would clear selected text,
// unless it is part of a new release, whose controls must be current.
const lastMarkupByTarget = new WeakMap();
document.addEventListener("htmx:before:swap", ({ detail: { ctx, tasks } }) => {
  if (ctx.request.method !== "GET") return;
  const isNewRelease = tasks.some(({ target }) => target?.id === "controls");
  for (const task of tasks.filter(({ target }) => target instanceof Element)) {
    const markup = [...task.fragment.children].map((child) => child.outerHTML).join("");
    if (lastMarkupByTarget.get(task.target) === markup || (hasSelection(task.target) && !isNewRelease))
      tasks.splice(tasks.indexOf(task), 1);
    else lastMarkupByTarget.set(task.target, markup);
  }
});

const AGE_UNITS = Object.entries({ year: 31_536_000, month: 2_592_000, day: 86_400, hour: 3600, minute: 60 });
const AGE_INTERVAL_MS = 10_000;
const ageFormat = new Intl.RelativeTimeFormat(document.documentElement.lang);

/** Update each relative time that is at least a minute old. */
function updateAges() {
  for (const element of document.querySelectorAll("time[data-relative]")) {
    const seconds = (Date.now() - new Date(element.dateTime)) / 1000;
    const [unit, length] = AGE_UNITS.find(([, unitSeconds]) => seconds >= unitSeconds) ?? [];
    if (unit && !hasSelection(element)) element.textContent = ageFormat.format(-Math.round(seconds / length), unit);
  }
}

setInterval(updateAges, AGE_INTERVAL_MS);

// A page that shows a secret is the response to a POST. Replace its history entry, so that a reload does not
// repeat the POST.
const reloadUrl = document.querySelector("[data-reload-url]")?.dataset.reloadUrl;
if (reloadUrl) history.replaceState(null, "", reloadUrl + location.hash);

document.addEventListener("click", async ({ target: button }) => {
  if (!button.dataset?.copy) return;
  const source = document.getElementById(button.dataset.copy);
  if (source.select) source.select();
  else getSelection().selectAllChildren(source);
  // The Clipboard API is available only over HTTPS or on loopback.
  if (navigator.clipboard) await navigator.clipboard.writeText(source.value ?? source.textContent);
  else document.execCommand("copy");
  button.textContent = button.dataset.copiedLabel;
});

function closeMenus(menuToKeepOpen) {
  for (const menu of document.querySelectorAll("details.menu[open]")) menu.open = menu === menuToKeepOpen;
}

document.addEventListener("click", (event) => closeMenus(event.target.closest("details.menu")));
document.addEventListener("keyup", (event) => {
  if (event.key === "Tab") closeMenus(event.target.closest("details.menu"));
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  document.querySelector("details.menu[open] summary")?.focus();
  closeMenus();
});
