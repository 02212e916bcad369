// A route's match conditions, as rows of feature, comparison and value.
import { getAllRoutes, toList, toMap } from "./config.js";
import { draft } from "./draft.js";
import { renderChipInput, renderControl, renderRowEditor, renderSelect } from "./fields.js";
import { createElement, resolveSchemaRef, schema, strings } from "./page.js";

const COMPARISONS = ["lt", "lte", "gt", "gte", "range"];
const matchProperties = resolveSchemaRef(schema.$defs.route.properties.match).properties;
const NUMERIC_FEATURES = Object.keys(matchProperties)
  .filter((key) => key.endsWith("_range"))
  .map((key) => key.replace(/_range$/, ""));
const { form: formStrings } = strings;

/** Convert a route's `match` mapping to a list of conditions, skipping unknown keys. */
export function parseConditions(match) {
  return Object.entries(toMap(match)).flatMap(([key, value]) => {
    if (key === "intent") return [{ feature: key, value }];
    if (key === "labels")
      return Object.entries(toMap(value)).map(([name, values]) => ({ feature: key, name, value: values }));
    const [, feature, comparison] = key.match(/^(.*)_(\w+)$/) ?? [];
    return NUMERIC_FEATURES.includes(feature) && COMPARISONS.includes(comparison)
      ? [{ feature, comparison, value }]
      : [];
  });
}

const getConditionPath = ({ feature, name, comparison }) =>
  feature === "labels" ? [feature, name] : [comparison ? `${feature}_${comparison}` : feature];

/** An incomplete condition is written with an invalid value, because omitting it would widen the match. */
function createEmptyCondition(feature) {
  const isNumeric = NUMERIC_FEATURES.includes(feature);
  return { feature, name: "", comparison: isNumeric ? "lt" : undefined, value: isNumeric ? null : [] };
}

function collectSuggestions(getValues) {
  const usedValues = getAllRoutes(draft.data).flatMap((route) => toList(getValues(toMap(route.match))));
  return [...new Set(usedValues.filter((name) => typeof name === "string"))];
}

function renderNumericControls(item, commitRows, updateCondition) {
  const countSchema = resolveSchemaRef(schema.$defs.count);
  const comparison = renderSelect(
    COMPARISONS.map((operator) => [operator, formStrings.comparisons[operator]]),
    item.comparison,
    (selected) => {
      const [first = null] = toList(item.value);
      updateCondition({ comparison: selected, value: selected === "range" ? [first, null] : first }, 1);
    },
    { "aria-label": formStrings.comparison },
  );
  if (item.comparison !== "range") {
    return [
      comparison,
      renderControl(countSchema, item.value, (value = null) => commitRows((item.value = value)), {
        "aria-label": formStrings.value,
      }),
    ];
  }
  const bounds = [0, 1].map((index) => toList(item.value)[index] ?? null);
  return [
    comparison,
    [formStrings.from, formStrings.to].map((label, index) =>
      renderControl(
        countSchema,
        bounds[index],
        (value = null) => {
          bounds[index] = value;
          commitRows((item.value = [...bounds]));
        },
        { "aria-label": label, placeholder: label },
      ),
    ),
  ];
}

function renderCondition(item, commitRows, rerenderRow) {
  const updateCondition = (fields, focusIndex) => {
    const controls = featureSelect.parentNode;
    Object.assign(item, fields);
    rerenderRow();
    controls.children[focusIndex].focus();
    commitRows();
  };
  const features = ["intent", "labels", ...NUMERIC_FEATURES].map((featureName) => [
    featureName,
    formStrings.features[featureName] ?? featureName,
  ]);
  const featureSelect = renderSelect(
    features,
    item.feature,
    (selected) => updateCondition(createEmptyCondition(selected), 0),
    { "aria-label": formStrings.condition },
  );
  const setValue = (value) => commitRows((item.value = value));
  const operatorLabel = createElement("span.muted", {}, formStrings.is);
  if (item.feature === "intent")
    return [
      featureSelect,
      operatorLabel,
      renderChipInput(
        item.value,
        setValue,
        formStrings.intents,
        collectSuggestions((match) => match.intent),
      ),
    ];
  if (item.feature !== "labels")
    return [featureSelect, renderNumericControls(item, commitRows, updateCondition)];
  const nameInput = renderControl(
    { type: "string" },
    item.name,
    (text = "") => commitRows((item.name = text)),
    { "aria-label": formStrings.labelName, placeholder: formStrings.labelName },
  );
  return [
    featureSelect,
    nameInput,
    operatorLabel,
    renderChipInput(
      item.value,
      setValue,
      formStrings.labelValues,
      collectSuggestions((match) => toMap(match.labels)[item.name]),
    ),
  ];
}

/** Render the row editor for the `match` mapping at `fieldRef`. */
export function renderConditionRows(fieldRef) {
  const items = parseConditions(fieldRef.value);
  return renderRowEditor({
    items,
    addLabel: formStrings.addCondition,
    createItem: () =>
      createEmptyCondition(
        ["intent", ...NUMERIC_FEATURES.toSorted()].find(
          (featureName) => !items.some((item) => item.feature === featureName),
        ) ?? "labels",
      ),
    getPath: (item) => [...fieldRef.path, ...getConditionPath(item)],
    renderRow: renderCondition,
    writeItems(conditions) {
      const match = Object.fromEntries(
        Object.entries(toMap(fieldRef.value)).filter(([key]) => !Object.hasOwn(matchProperties, key)),
      );
      for (const condition of conditions) {
        const [key, label] = getConditionPath(condition);
        match[key] = label === undefined ? condition.value : { ...match[key], [label]: condition.value };
      }
      fieldRef.set(Object.keys(match).length ? match : undefined);
    },
  });
}
