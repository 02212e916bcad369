// The routes view: numbered cards in evaluation order.
import { generateUniqueName, getChatModelNames, getEvaluationOrder, moveRoute } from "./config.js";
import { draft } from "./draft.js";
import { FieldRef, getRemainingKeys, renderFieldErrors, renderFields } from "./fields.js";
import {
  createElement,
  formatPercent,
  formatString,
  getElement,
  runAfterClick,
  schema,
  setChildren,
  showNotification,
  strings,
  toText,
} from "./page.js";
import { renderRouteForm } from "./route_form.js";
import { describeRoute } from "./route_summary.js";
import { getUsage, groupDiagnostics, renderDiagnostics, validation } from "./validation.js";

// Cards are paginated, so that 1,000 routes render as fast as 50 and the default route remains nearby.
const PAGE_SIZE = 50;
const DEFAULT_ROUTE = Symbol("the default route");

const routeList = getElement("routes");
const filterInput = getElement("route-filter");
const paginationBar = getElement("more-routes");
let cards = new Map();
let diagnosticsByRoute = new Map();
let visibleLimit = PAGE_SIZE;
let openRouteKey = null;
let visibleRoutes = [];
let isDragging = false;

const getRoute = (key) => (key === DEFAULT_ROUTE ? draft.data.default : key);
const getRouteName = (key) => (key === DEFAULT_ROUTE ? strings.defaultRoute : toText(key.name));
const getRouteNames = () => (draft.data.routes ?? []).map((route) => route.name);

function moveRouteCard(route, position) {
  const count = draft.data.routes.length;
  position = Math.max(0, Math.min(count - 1, position));
  visibleLimit = Math.max(visibleLimit, position + 1);
  draft.edit((data) => moveRoute(data, route, position));
  cards.get(route)?.element.scrollIntoView({ block: "nearest" });
  getElement("live-region").textContent = formatString(strings.moved, {
    name: getRouteName(route),
    position: position + 1,
    count,
  });
}

function handleMoveKey(event, route) {
  const index = visibleRoutes.indexOf(route);
  const order = getEvaluationOrder(draft.data);
  const neighbour = {
    ArrowUp: visibleRoutes[index - 1] ?? route,
    ArrowDown: visibleRoutes[index + 1] ?? route,
    Home: order[0],
    End: order.at(-1),
  }[event.key];
  if (!neighbour) return;
  event.preventDefault();
  moveRouteCard(route, order.indexOf(neighbour));
}

function addRoute(route, precedingRoute) {
  filterInput.value = "";
  draft.edit((data) => {
    data.routes ??= [];
    data.routes.splice(precedingRoute ? data.routes.indexOf(precedingRoute) + 1 : Infinity, 0, route);
  });
  toggleForm(route);
  cards.get(route)?.form.querySelector("input").select();
}

function deleteRoute(key) {
  const next = visibleRoutes[visibleRoutes.indexOf(key) + 1] ?? DEFAULT_ROUTE;
  openRouteKey = null;
  draft.edit((data) =>
    key === DEFAULT_ROUTE ? delete data.default : data.routes.splice(data.routes.indexOf(key), 1),
  );
  cards.get(next).toggleButton.focus();
  showNotification(formatString(strings.deleted, { name: getRouteName(key) }));
}

/** Add the implicit default route to `data` explicitly, so that opening its form does not change routing. */
function materializeDefaultRoute(data) {
  const ranked = getChatModelNames(data)
    .filter((name) => data.models[name].priority)
    .sort()
    .sort((a, b) => data.models[a].priority - data.models[b].priority);
  const [target = getChatModelNames(data)[0] ?? "", ...fallback] = ranked;
  data.default = fallback.length ? { target, fallback } : { target };
}

function toggleForm(key) {
  if (key === DEFAULT_ROUTE && openRouteKey !== key && !draft.data.default)
    draft.edit(materializeDefaultRoute);
  openRouteKey = openRouteKey === key ? null : key;
  renderRoutes();
  cards.get(key)?.toggleButton.focus();
}

function renderFormFooter(key) {
  const duplicateRoute = () =>
    addRoute(
      { ...structuredClone(key), name: generateUniqueName(`${getRouteName(key)}-copy`, getRouteNames()) },
      key,
    );
  const positionInput = createElement("input.position", {
    type: "number",
    min: 1,
    onchange() {
      const position = positionInput.value && Math.round(positionInput.value);
      runAfterClick(() => position && draft.data.routes?.includes(key) && moveRouteCard(key, position - 1));
    },
  });
  return createElement(
    "div.row.form-footer",
    {},
    createElement("button.primary", { onclick: () => toggleForm(key) }, strings.done),
    key !== DEFAULT_ROUTE && [
      createElement("button", { onclick: duplicateRoute }, strings.duplicate),
      createElement("label.unit", {}, strings.position, positionInput),
    ],
    createElement("button.danger.outline.align-end", { onclick: () => deleteRoute(key) }, strings.delete),
  );
}

function createCard(key) {
  const card = {
    dragHandle:
      key === DEFAULT_ROUTE
        ? createElement("span.drag-handle.last")
        : createElement("button.drag-handle", {
            "aria-describedby": "move-help",
            onkeydown: (event) => handleMoveKey(event, key),
          }),
    summary: createElement("div.route-summary", {
      onclick: (event) => getSelection().isCollapsed && !event.target.closest("button") && toggleForm(key),
    }),
    traffic: createElement("div.traffic"),
    toggleButton: createElement("button.small", { onclick: () => toggleForm(key) }, strings.edit),
    diagnostics: createElement("div.route-diagnostics"),
  };
  card.element = createElement(
    "li.card.route",
    {},
    card.dragHandle,
    card.summary,
    card.traffic,
    card.toggleButton,
    card.diagnostics,
  );
  cards.set(key, card);
  return card;
}

function renderTraffic(card, key) {
  const usage = getUsage("routes", key === DEFAULT_ROUTE ? "default" : getRouteName(key));
  const renderLiveValue = (formatUsage) =>
    formatUsage(usage) !== formatUsage(usage.live) &&
    createElement("span.live-value", {}, formatString(strings.whenLive, { value: formatUsage(usage.live) }));
  setChildren(
    card.traffic,
    usage && [
      createElement(
        "span",
        {},
        createElement("b", {}, formatPercent(usage.share)),
        " ",
        strings.ofTraffic,
        " ",
        renderLiveValue(({ share }) => formatPercent(share)),
      ),
      createElement("progress", { value: usage.share, "aria-hidden": "true" }),
      usage.share > 0 &&
        createElement(
          "span",
          {},
          formatString(strings.cost, { cost: usage.cost ?? strings.unknown }),
          " ",
          renderLiveValue(({ cost }) => cost ?? strings.unknown),
        ),
    ],
  );
}

function renderCard(key, position) {
  const card = cards.get(key) ?? createCard(key);
  const isOpen = openRouteKey === key;
  const diagnostics = diagnosticsByRoute.get(key) ?? [];
  if (isOpen && !card.form)
    card.element.append(
      (card.form = createElement(
        "div.form",
        {},
        renderRouteForm(getRoute(key), key === DEFAULT_ROUTE),
        renderFormFooter(key),
      )),
    );
  if (!isOpen) card.form = card.form?.remove();
  // Assign the position only when it changes, because a validation result can arrive while one is typed.
  const positionInput = card.form?.querySelector(".position");
  if (positionInput && positionInput.defaultValue !== String(position))
    Object.assign(positionInput, { defaultValue: position, value: position });

  const content = JSON.stringify([getRoute(key), isOpen]);
  if (card.content !== content) {
    card.content = content;
    setChildren(
      card.summary,
      createElement("h2", {}, getRouteName(key) || "…"),
      describeRoute(getRoute(key), key === DEFAULT_ROUTE),
    );
    card.toggleButton.ariaLabel = formatString(strings.editNamed, { name: getRouteName(key) });
    card.toggleButton.ariaExpanded = isOpen;
  }
  const label = position && formatString(strings.move, { name: getRouteName(key), position });
  if (label && label !== card.dragHandle.ariaLabel)
    Object.assign(card.dragHandle, { textContent: position, ariaLabel: label });
  if (card.renderedDiagnostics !== diagnosticsByRoute || card.wasOpen !== isOpen) {
    Object.assign(card, { renderedDiagnostics: diagnosticsByRoute, wasOpen: isOpen });
    const depth = key === DEFAULT_ROUTE ? 1 : 2;
    setChildren(
      card.diagnostics,
      renderDiagnostics(isOpen ? renderFieldErrors(card.form, diagnostics, depth) : diagnostics, depth),
    );
    card.element.classList.toggle(
      "has-error",
      diagnostics.some((diagnostic) => diagnostic.level === "error"),
    );
    renderTraffic(card, key);
  }
  return card.element;
}

/** Make `elements` the children of `parent`. The focused element is never moved, which would blur it. */
function reconcileChildren(parent, elements) {
  const expected = new Set(elements);
  for (const child of [...parent.children]) if (!expected.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const element of elements) {
    if (element === next || element.contains(document.activeElement)) next = element.nextElementSibling;
    else parent.insertBefore(element, next);
  }
}

function renderRoutes() {
  if (isDragging) return; // A validation result would move the dragged card back.
  const order = getEvaluationOrder(draft.data);
  const positions = new Map(order.map((route, index) => [route, index + 1]));
  const query = filterInput.value.trim().toLowerCase();
  const toSearchText = (item) =>
    item && typeof item === "object"
      ? Object.entries(item)
          .flatMap(([key, value]) => [key, toSearchText(value)])
          .join("\n")
      : item;
  const matching = query
    ? order.filter((route) => route === openRouteKey || toSearchText(route).toLowerCase().includes(query))
    : order;
  visibleLimit = Math.max(visibleLimit, matching.indexOf(openRouteKey) + 1);
  visibleRoutes = matching.slice(0, visibleLimit);
  reconcileChildren(
    routeList,
    visibleRoutes.map((route) => renderCard(route, positions.get(route))),
  );
  reconcileChildren(getElement("default-route"), [renderCard(DEFAULT_ROUTE)]);
  paginationBar.hidden = visibleRoutes.length === order.length;
  paginationBar.firstElementChild.textContent = formatString(strings.showing, {
    shown: visibleRoutes.length,
    count: order.length,
  });
  paginationBar.lastElementChild.hidden = visibleRoutes.length === matching.length;
}

/** Diagnostics refer to routes by index. Key them by route object at once, so that they survive a reorder. */
function updateDiagnostics() {
  if (validation.text !== draft.text) return;
  diagnosticsByRoute = groupDiagnostics(diagnosticsByRoute, ({ path: [section, index] }) =>
    section === "default"
      ? DEFAULT_ROUTE
      : section === "routes" && index !== undefined
        ? draft.data.routes[index]
        : section === "models" && index !== undefined
          ? section
          : null,
  );
  setChildren(
    getElement("general-diagnostics"),
    renderDiagnostics(
      renderFieldErrors(getElement("general-fields"), diagnosticsByRoute.get(null) ?? [], 0),
    ),
  );
}

function showNextPage() {
  visibleLimit += PAGE_SIZE;
  renderRoutes();
}

export const routesView = {
  // Called when the data was replaced, or changed in another view.
  reset() {
    if (openRouteKey !== DEFAULT_ROUTE)
      openRouteKey = draft.data.routes?.find((route) => route.name === openRouteKey?.name) ?? null;
    else if (!draft.data.default) openRouteKey = null;
    [cards, diagnosticsByRoute] = [new Map(), new Map()];
    const generalKeys = getRemainingKeys(schema, ["models", "routes", "default"]);
    getElement("general-fields").replaceChildren(renderFields(schema, new FieldRef(draft.data), generalKeys));
    this.handleValidation();
  },
  handleChange: renderRoutes,
  handleValidation() {
    updateDiagnostics();
    renderRoutes();
  },
  reveal([section, index]) {
    const key = section === "default" ? DEFAULT_ROUTE : section === "routes" && draft.data.routes?.[index];
    if (key && openRouteKey !== key) toggleForm(key);
    if (key) cards.get(key).element.scrollIntoView({ block: "center" });
    return Boolean(key);
  },
};

filterInput.oninput = () => {
  visibleLimit = PAGE_SIZE;
  renderRoutes();
};
paginationBar.lastElementChild.onclick = showNextPage;
getElement("add-route").onclick = () =>
  addRoute({
    name: generateUniqueName("new-route", getRouteNames()),
    match: { intent: [] },
    target: getChatModelNames(draft.data)[0] ?? "",
  });

new Sortable(routeList, {
  handle: ".drag-handle",
  animation: 120,
  forceFallback: true, // Firefox does not start a native drag from a button.
  fallbackTolerance: 3,
  onStart() {
    isDragging = true;
  },
  onEnd({ oldIndex, newIndex }) {
    isDragging = false;
    if (oldIndex === newIndex) renderRoutes();
    else
      moveRouteCard(visibleRoutes[oldIndex], getEvaluationOrder(draft.data).indexOf(visibleRoutes[newIndex]));
  },
});
