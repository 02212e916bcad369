// The models view: a table of the model pool, in which each row expands into a form.
import { generateUniqueName, getAllRoutes, getRouteModelNames, renameModel } from "./config.js";
import { draft } from "./draft.js";
import {
  FieldRef,
  getRemainingKeys,
  renderCollapsibleFields,
  renderFieldErrors,
  renderFields,
  renderLabelledField,
} from "./fields.js";
import { renderListPriceOffer } from "./list_price.js";
import {
  createElement,
  formatList,
  formatNumber,
  formatPercent,
  formatString,
  getElement,
  schema,
  setChildren,
  settings,
  showNotification,
  strings,
  toText,
} from "./page.js";
import { getUsage, groupDiagnostics, renderDiagnostics, validation } from "./validation.js";

const MAIN_FIELDS = [
  "provider",
  "model",
  "kind",
  "priority",
  "context_window",
  "max_output_tokens",
  "cost_per_k",
  "capabilities",
];
const PRICE_FIELDS = [
  "input_cost_per_k",
  "cached_input_cost_per_k",
  "cache_write_cost_per_k",
  "output_cost_per_k",
  "long_prompt",
];
const MAX_LISTED_ROUTES = 5;
const PLACEHOLDER_NAME = /^new-model(-\d+)?$/;

const table = getElement("models");
const columnTitles = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
const addedModels = new WeakSet();
let rowGroups = new Map();
let diagnosticsByModel = new Map();
let openModelName = null;

const getModelName = (model) =>
  Object.keys(draft.data.models).find((name) => draft.data.models[name] === model);

function toggleForm(name) {
  openModelName = openModelName === name ? null : name;
  renderTable();
  rowGroups.get(draft.data.models[name]).toggleButton.focus();
}

function refreshForm(model) {
  const rowGroup = rowGroups.get(model);
  rowGroup.form.replaceWith((rowGroup.form = renderModelForm(model)));
  rowGroup.toggleButton.focus();
}

const isModelUsed = (name) =>
  getAllRoutes(draft.data).some((route) => getRouteModelNames(route).includes(name));

/** Return whether the model's name may still change at the provider too, because nothing relies on it. */
function isNewModel(model) {
  const name = getModelName(model);
  return (
    addedModels.has(model) ||
    PLACEHOLDER_NAME.test(name) ||
    !(settings.publishedModels.includes(name) || isModelUsed(name))
  );
}

/** Render the name input, which renames the model on each keystroke that yields an unused name. */
function renderNameInput(model) {
  let committedName = getModelName(model);
  // The pool name is the default upstream model name. Pin the upstream name, so that a rename does not
  // change which model is called.
  let pinnedName;
  const applyName = (newName) => {
    const oldName = getModelName(model);
    if (newName === oldName) return;
    openModelName = newName;
    if (isNewModel(model)) addedModels.add(model);
    else if (model.model === undefined) model.model = pinnedName = oldName;
    if (newName === pinnedName && model.model === pinnedName) delete model.model;
    draft.edit((data) => renameModel(data, oldName, newName), { undoGroup: input });
    const upstreamNameInput = rowGroups.get(model)?.form.querySelector(`[data-field-path='["model"]'] input`);
    if (upstreamNameInput) upstreamNameInput.value = toText(model.model);
  };
  const isAvailable = (name) =>
    name === getModelName(model) || (name && !Object.hasOwn(draft.data.models, name));
  const input = createElement("input", {
    value: committedName,
    autocomplete: "off",
    oninput() {
      // A name that only routes have is applied on change, or further keystrokes would rename it there too.
      const name = input.value.trim();
      if (isAvailable(name) && !isModelUsed(name)) applyName(name);
    },
    onchange() {
      if (!getModelName(model)) return;
      if (isAvailable(input.value.trim())) committedName = input.value.trim();
      else showNotification(strings.nameTaken, { persistent: true });
      applyName((input.value = committedName));
    },
  });
  return input;
}

function deleteModel(model) {
  const name = getModelName(model);
  const routeNames = getAllRoutes(draft.data)
    .filter((route) => getRouteModelNames(route).includes(name))
    .map((route) => toText(route.name ?? strings.defaultRoute));
  if (routeNames.length > MAX_LISTED_ROUTES)
    routeNames.splice(MAX_LISTED_ROUTES, Infinity, `+${routeNames.length - MAX_LISTED_ROUTES}`);
  if (routeNames.length)
    return showNotification(formatString(strings.modelInUse, { routes: formatList(routeNames).join("") }), {
      persistent: true,
    });
  draft.edit((data) => delete data.models[name]);
  getElement("add-model").focus();
  showNotification(formatString(strings.deleted, { name }));
}

function renderModelForm(model) {
  const subschema = schema.$defs.model;
  const root = new FieldRef(model);
  const mainFields = renderFields(subschema, root, MAIN_FIELDS);
  mainFields.prepend(renderLabelledField(strings.fields.name, renderNameInput(model)));
  return createElement(
    "div.form",
    {},
    mainFields,
    renderListPriceOffer(
      model,
      () => getModelName(model),
      () => refreshForm(model),
    ),
    renderCollapsibleFields(strings.form.prices, subschema, root, PRICE_FIELDS),
    renderCollapsibleFields(
      strings.form.calls,
      subschema,
      root,
      getRemainingKeys(subschema, [...MAIN_FIELDS, ...PRICE_FIELDS, "breaker", "params"]),
    ),
    ["breaker", "params"].map((key) => renderCollapsibleFields(strings.fields[key], subschema, root, [key])),
    createElement(
      "div.row.form-footer",
      {},
      createElement("button.primary", { onclick: () => toggleForm(getModelName(model)) }, strings.done),
      createElement("button.danger.outline.align-end", { onclick: () => deleteModel(model) }, strings.delete),
    ),
  );
}

function createRowGroup(model) {
  const rowGroup = {
    toggleButton: createElement(
      "button.small",
      { onclick: () => toggleForm(getModelName(model)) },
      strings.edit,
    ),
    diagnostics: createElement("div"),
  };
  rowGroup.cells = columnTitles
    .slice(0, -1)
    .map((title, column) =>
      createElement(column > 1 ? "td.number" : "td", { "data-title": column > 0 && title }),
    );
  rowGroup.detail = createElement("td", { colspan: columnTitles.length }, rowGroup.diagnostics);
  rowGroup.element = createElement(
    "tbody",
    {},
    createElement("tr", {}, rowGroup.cells, createElement("td.number", {}, rowGroup.toggleButton)),
    createElement("tr.detail", {}, rowGroup.detail),
  );
  rowGroups.set(model, rowGroup);
  table.append(rowGroup.element);
  return rowGroup;
}

function renderCells(name, model, routeCount) {
  const renderPrice = (key) =>
    formatNumber(model[key] ?? model.cost_per_k) || createElement("span.muted", {}, strings.unknown);
  const isEmbedding = model.kind === "embedding";
  const usage = !isEmbedding && getUsage("models", name);
  return [
    [
      createElement("strong", {}, name),
      isEmbedding && [" ", createElement("span.badge", {}, strings.embedding)],
      model.model && createElement("code.block", {}, toText(model.model)),
    ],
    toText(model.provider),
    formatNumber(model.priority) || "–",
    formatNumber(model.context_window) || "–",
    renderPrice("input_cost_per_k"),
    isEmbedding ? "–" : renderPrice("output_cost_per_k"),
    formatNumber(routeCount),
    usage ? formatPercent(usage.share) : "–",
  ];
}

function renderTable() {
  const models = Object.entries(draft.data.models ?? {});
  const referencesByModel = Map.groupBy(
    getAllRoutes(draft.data).flatMap((route) => [...new Set(getRouteModelNames(route))]),
    (name) => name,
  );
  for (const [model, rowGroup] of rowGroups)
    if (!models.some(([, candidate]) => candidate === model)) rowGroup.element.remove();
  for (const [name, model] of models) {
    const rowGroup = rowGroups.get(model) ?? createRowGroup(model);
    const isOpen = openModelName === name;
    const content = JSON.stringify([name, model, isOpen]);
    if (rowGroup.content === content && rowGroup.renderedDiagnostics === diagnosticsByModel) continue;
    renderCells(name, model, referencesByModel.get(name)?.length ?? 0).forEach((cell, column) =>
      setChildren(rowGroup.cells[column], cell),
    );
    rowGroup.toggleButton.ariaLabel = formatString(strings.editNamed, { name });
    rowGroup.toggleButton.ariaExpanded = isOpen;
    const toggled = isOpen !== Boolean(rowGroup.form);
    if (toggled)
      rowGroup.form = isOpen ? rowGroup.detail.appendChild(renderModelForm(model)) : rowGroup.form.remove();
    if (toggled || rowGroup.renderedDiagnostics !== diagnosticsByModel) {
      const diagnostics = diagnosticsByModel.get(name) ?? [];
      setChildren(
        rowGroup.diagnostics,
        renderDiagnostics(isOpen ? renderFieldErrors(rowGroup.form, diagnostics, 2) : diagnostics, 2),
      );
      rowGroup.detail.parentNode.hidden = !isOpen && !diagnostics.length;
    }
    Object.assign(rowGroup, { content, renderedDiagnostics: diagnosticsByModel });
  }
}

export const modelsView = {
  reset() {
    for (const rowGroup of rowGroups.values()) rowGroup.element.remove();
    [rowGroups, diagnosticsByModel] = [new Map(), new Map()];
    this.handleValidation();
  },
  handleChange: renderTable,
  handleValidation() {
    if (validation.text === draft.text)
      diagnosticsByModel = groupDiagnostics(
        diagnosticsByModel,
        ({ path: [section, name] }) => section === "models" && name,
      );
    renderTable();
  },
  reveal([section, name]) {
    const model = section === "models" && draft.data.models?.[name];
    if (model && openModelName !== name) toggleForm(name);
    return Boolean(model);
  },
};

getElement("add-model").onclick = () => {
  const model = { provider: Object.values(draft.data.models ?? {})[0]?.provider ?? "" };
  addedModels.add(model);
  openModelName = generateUniqueName("new-model", Object.keys(draft.data.models ?? {}));
  draft.edit((data) => {
    data.models = { ...data.models, [openModelName]: model };
  });
  const nameInput = rowGroups.get(model)?.form.querySelector("input");
  nameInput?.focus();
  nameInput?.select();
};
