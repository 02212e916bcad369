// The form that edits one route.
import { renderConditionRows } from "./conditions.js";
import {
  TARGET_KINDS,
  getChatModelNames,
  getRouteModelNames,
  toList,
  toMap,
  unwrapSingleton,
} from "./config.js";
import { draft } from "./draft.js";
import {
  FieldRef,
  generateId,
  getRemainingKeys,
  renderCheckbox,
  renderCollapsibleFields,
  renderControl,
  renderField,
  renderFields,
  renderLabelledField,
  renderModelSelect,
  renderRowEditor,
} from "./fields.js";
import { createElement, resolveSchemaRef, schema, setChildren, strings, toText } from "./page.js";
import { formatShares } from "./route_summary.js";

const TRAILING_FIELDS = ["priority", "template"];
const FAILURE_FIELDS = ["fallback_on_filter", "allow_degraded", "irreversible"];
const { form: formStrings } = strings;
const renderSection = (title, help, ...body) =>
  createElement(
    "fieldset.form-section",
    {},
    createElement("legend", {}, title),
    createElement("div.form-section-body", {}, body, help),
  );
const findUnusedModel = (usedNames) =>
  getChatModelNames(draft.data).find((name) => !usedNames.includes(name)) ?? "";

function renderModelField(fieldRef) {
  return renderLabelledField(
    strings.fields[fieldRef.path.at(-1)],
    renderModelSelect(fieldRef.value, (name) => fieldRef.set(name)),
    { fieldRef },
  );
}

function renderSplitRows(fieldRef) {
  const items = Object.entries(toMap(fieldRef.value)).map(([name, weight]) => ({ name, weight }));
  const weightSchema = resolveSchemaRef(schema.$defs.split.additionalProperties);
  const updateShares = () =>
    formatShares(items.map((item) => item.weight)).forEach((share, index) => {
      items[index].share.textContent = share;
    });
  const rowEditor = renderRowEditor({
    items,
    addLabel: formStrings.addShare,
    createItem: () => ({ name: findUnusedModel(items.map((item) => item.name)), weight: 0 }),
    getPath: (item) => [...fieldRef.path, item.name],
    renderRow: (item, commitRows) => [
      renderModelSelect(item.name, (name) => commitRows((item.name = name)), {
        "aria-label": strings.fields.target,
      }),
      renderControl(weightSchema, item.weight, (weight = null) => commitRows((item.weight = weight)), {
        "aria-label": formStrings.weight,
        placeholder: formStrings.weight,
      }),
      (item.share = createElement("span.muted.nowrap")),
    ],
    writeItems(uniqueItems) {
      updateShares();
      fieldRef.set(Object.fromEntries(uniqueItems.map((item) => [item.name, item.weight])));
    },
  });
  updateShares();
  return rowEditor;
}

/** Name the trained scorer, if the route has one. Its line is too long to show, and cannot be edited. */
function renderScorer(fieldRef) {
  const line = fieldRef.value;
  const attributes = { "data-field-path": fieldRef.pathKey };
  if (line === undefined)
    return createElement("div.field.wide", attributes, createElement("small", {}, formStrings.noScorer));
  const id = String(line).split(":", 2).join(":").slice(0, 20);
  return createElement(
    "div.field.wide",
    attributes,
    renderCheckbox(`${formStrings.useScorer} (${id})`, true, (checked) =>
      fieldRef.set(checked ? line : undefined),
    ),
    createElement("small", {}, formStrings.scorerHelp),
  );
}

function renderGearFields(fieldRef) {
  const subschema = schema.$defs.gears;
  return [
    createElement(
      "div.fields",
      {},
      renderModelField(fieldRef.getChild("fast")),
      renderModelField(fieldRef.getChild("slow")),
    ),
    renderScorer(fieldRef.getChild("scorer")),
    renderCollapsibleFields(
      formStrings.tuning,
      subschema,
      fieldRef,
      getRemainingKeys(subschema, ["fast", "slow", "scorer"]),
      "gears",
    ),
  ];
}

/** Return gears of `name` and another model, preferably one of the route's. The stronger one is slow. */
function createGears(name, route) {
  const candidates = [...getRouteModelNames(route), ...getChatModelNames(draft.data)];
  const other = candidates.find((candidate) => candidate !== name) ?? "";
  const [a, b] = [name, other].map((key) => toMap(toMap(draft.data.models)[key]));
  const getPrice = (model) => model.output_cost_per_k ?? model.cost_per_k;
  const isStronger = (b.priority - a.priority || getPrice(a) - getPrice(b)) > 0;
  return isStronger ? { fast: other, slow: name } : { fast: name, slow: other };
}

/** Return an initial target, split or gears value that includes the route's first model. */
function getInitialValue(kind, route) {
  const [first = findUnusedModel([])] = getRouteModelNames(route);
  const second = findUnusedModel([first]);
  return {
    target: first,
    split: { [first]: 100, ...(second && { [second]: 0 }) },
    gears: createGears(first, route),
  }[kind];
}

function renderTargetSection(root) {
  const route = root.owner;
  const body = createElement("div.target-fields");
  const help = createElement("small");
  const previousValues = {};
  const renderTargetFields = (kind) => {
    const fieldRef = root.getChild(kind);
    setChildren(
      body,
      kind === "target"
        ? createElement("div.fields", {}, renderModelField(fieldRef))
        : kind === "split"
          ? renderSplitRows(fieldRef)
          : renderGearFields(fieldRef),
    );
    help.textContent = formStrings.choiceHelp[kind];
  };
  const selectTargetKind = (kind) => {
    draft.edit(() => {
      const value = route[kind] ?? previousValues[kind] ?? getInitialValue(kind, route);
      for (const targetKind of TARGET_KINDS) {
        previousValues[targetKind] = route[targetKind] ?? previousValues[targetKind];
        delete route[targetKind];
      }
      route[kind] = value;
    });
    renderTargetFields(kind);
  };
  const currentKind = TARGET_KINDS.findLast((kind) => kind in route) ?? "target";
  const name = generateId();
  renderTargetFields(currentKind);
  const options = TARGET_KINDS.map((kind) =>
    createElement(
      "label",
      {},
      createElement("input", {
        type: "radio",
        name,
        checked: kind === currentKind,
        onchange: () => selectTargetKind(kind),
      }),
      formStrings.choices[kind],
    ),
  );
  return renderSection(
    formStrings.sendTo,
    null,
    createElement("div.row", {}, createElement("div.segments", {}, options), help),
    body,
  );
}

function renderFallbackRows(fieldRef) {
  return renderRowEditor({
    items: toList(fieldRef.value).map((name) => ({ name })),
    addLabel: formStrings.addFallback,
    createItem: () => ({ name: findUnusedModel(getRouteModelNames(fieldRef.owner)) }),
    getPath: (_, index) => [...fieldRef.path, index],
    renderRow: (item, commitRows) =>
      renderModelSelect(item.name, (name) => commitRows((item.name = name)), {
        "aria-label": formStrings.fallback,
      }),
    writeItems: (items) =>
      fieldRef.set(items.length ? unwrapSingleton(items.map((item) => item.name)) : undefined),
  });
}

/** Render the fallback list, and a checkbox that replaces it with an empty one. */
function renderFallbackFields(fieldRef) {
  const isDisabled = () => Array.isArray(fieldRef.value) && !fieldRef.value.length;
  const body = createElement("div.target-fields", { hidden: isDisabled() });
  body.append(renderFallbackRows(fieldRef), createElement("small", {}, formStrings.fallbackHelp));
  let previousValue;
  const checkbox = renderCheckbox(formStrings.noFallback, isDisabled(), (checked) => {
    if (checked) previousValue = fieldRef.value;
    fieldRef.set(checked ? [] : previousValue);
    body.hidden = checked;
  });
  return [body, checkbox];
}

/** Render the fields of `route`. The default route has no name and no conditions. */
export function renderRouteForm(route, isDefault) {
  const subschema = resolveSchemaRef(isDefault ? schema.properties.default : schema.$defs.route);
  const root = new FieldRef(route);
  const remainingKeys = getRemainingKeys(subschema, [
    "name",
    "note",
    "match",
    "fallback",
    ...FAILURE_FIELDS,
    ...TARGET_KINDS,
    ...TRAILING_FIELDS,
  ]);
  const note = renderField(subschema.properties.note, root.getChild("note"), "route", {
    singleLine: !toText(route.note).includes("\n"),
  });
  return [
    createElement(
      "div.fields.identity",
      {},
      !isDefault && renderField(subschema.properties.name, root.getChild("name")),
      note,
    ),
    !isDefault &&
      renderSection(
        formStrings.when,
        createElement("small", {}, formStrings.whenHelp),
        renderConditionRows(root.getChild("match")),
      ),
    renderTargetSection(root),
    renderSection(
      formStrings.ifItFails,
      null,
      renderFallbackFields(root.getChild("fallback")),
      renderFields(subschema, root, FAILURE_FIELDS),
    ),
    renderCollapsibleFields(
      formStrings.limits,
      subschema,
      root,
      [...remainingKeys, ...TRAILING_FIELDS],
      "route",
    ),
  ];
}
