// Form controls. `renderField` renders any subschema, so a new config field gets a control automatically.
import { getChatModelNames, toList, toMap, unwrapSingleton } from "./config.js";
import { draft } from "./draft.js";
import {
  createElement,
  formatString,
  resolveSchemaRef,
  runAfterClick,
  setChildren,
  strings,
  toText,
} from "./page.js";
import { isMap } from "./yaml_tree.js";

const MAX_SINGLE_LINE_LENGTH = 1000;
const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const GROUPED_INTEGER = /^[1-9]\d{0,2}([, _]\d{3})+$/;
// The separator groups thousands in some locales, and starts the fraction in others.
const AMBIGUOUS_NUMBER = /^([1-9]\d{0,2})[.,](\d{3})$/;
let lastId = 0;

/** Return an element id that is unique within the page. */
export const generateId = () => `field-${++lastId}`;

/** A reference to the field at `path` in `owner`, which is a route, a model or the config. */
export class FieldRef {
  constructor(owner, path = []) {
    Object.assign(this, { owner, path });
  }
  getChild(key) {
    return new FieldRef(this.owner, [...this.path, key]);
  }
  get value() {
    return this.path.reduce((value, key) => toMap(value)[key], this.owner);
  }
  get pathKey() {
    return JSON.stringify(this.path);
  }
  set(value) {
    draft.edit(() => setAtPath(this.owner, this.path, value), {
      undoGroup: document.activeElement?.closest("input, textarea"),
    });
  }
}

/** Set the value at a path in `map`. Undefined deletes the key, and every ancestor mapping left empty. */
function setAtPath(map, [key, ...rest], value) {
  if (rest.length) {
    const child = toMap(map[key]);
    setAtPath(child, rest, value);
    value = Object.keys(child).length ? child : undefined;
  }
  if (value === undefined) delete map[key];
  else map[key] = value;
}

/** Parse input text as one of the schema `types`. Return unparsable text as is, for validation to report. */
function parseInput(text, types) {
  const trimmed = text.normalize("NFKC").trim();
  if (!trimmed) return undefined;
  if (types.includes("null") && trimmed === "null") return null;
  if (types.includes("integer") && GROUPED_INTEGER.test(trimmed)) return Number(trimmed.replace(/\D/g, ""));
  if (types.includes("integer") && AMBIGUOUS_NUMBER.test(trimmed)) return trimmed;
  if (types.some((type) => ["integer", "number"].includes(type)))
    return NUMBER.test(trimmed) && Number.isFinite(Number(trimmed)) ? Number(trimmed) : trimmed;
  if (types.includes("string") && !(types.includes("array") && trimmed.startsWith("["))) return text.trim();
  try {
    return JSON.parse(trimmed);
  } catch {
    return text.trim();
  }
}

/** Render a select from `[value, label]` pairs. A `value` that is not among them is prepended. */
export function renderSelect(options, value, onValue, attributes = {}) {
  const isKnownValue = options.some(([option]) => option === value);
  const allOptions = isKnownValue ? options : [[value, toText(value) || strings.choose], ...options];
  const element = createElement(
    "select",
    { ...attributes, onchange: () => onValue(allOptions[element.selectedIndex][0]) },
    allOptions.map(([option, label]) => createElement("option", { selected: option === value }, label)),
  );
  return element;
}

/** Render a select of the draft's chat models. */
export function renderModelSelect(value, onValue, attributes) {
  const options = getChatModelNames(draft.data).map((name) => [name, name]);
  if (value && !options.some(([name]) => name === value))
    options.unshift([value, formatString(strings.missingModel, { name: toText(value) })]);
  return renderSelect(options, value, onValue, attributes);
}

/** Render the input, textarea or select for a scalar subschema. `onValue` receives each parsed value. */
export function renderControl(subschema, value, onValue, attributes = {}) {
  const types = toList(subschema.type);
  const choices = subschema.enum ?? (subschema.type === "boolean" && [true, false]);
  if (choices) {
    const unsetLabel =
      subschema.default === undefined ? strings.notSet : `${strings.notSet} (${subschema.default})`;
    return renderSelect(
      [[undefined, unsetLabel], ...choices.map((choice) => [choice, String(choice)])],
      value,
      onValue,
      attributes,
    );
  }
  const isMultiline = subschema.maxLength > MAX_SINGLE_LINE_LENGTH && !attributes.singleLine;
  const isNumeric = types.length === 1 && ["integer", "number"].includes(types[0]);
  const inputMode = types[0] === "integer" ? "numeric" : "decimal";
  const element = createElement(isMultiline ? "textarea" : "input", {
    rows: isMultiline && 2,
    autocomplete: "off",
    inputmode: isNumeric && (subschema.minimum ?? subschema.exclusiveMinimum) >= 0 && inputMode,
    placeholder: subschema.default,
    ...attributes,
    singleLine: undefined,
    value: value === null && types.includes("null") ? "null" : toText(value),
    oninput: () => onValue(isMultiline ? element.value || undefined : parseInput(element.value, types)),
  });
  return element;
}

/**
 * Render an input for one name or a list of names. Uncommitted text is included in the value immediately, so
 * it is not lost on blur.
 */
export function renderChipInput(value, onValue, label, suggestions = []) {
  const names = toList(value);
  const datalist = createElement(
    "datalist",
    { id: generateId() },
    suggestions.map((name) => createElement("option", { value: name })),
  );
  const input = createElement("input", { "aria-label": label, list: datalist.id, autocomplete: "off" });
  const chipList = createElement("span.chip-list");
  const getAllNames = () => [
    ...new Set([
      ...names,
      ...input.value
        .split(/[,，]/)
        .map((name) => name.trim())
        .filter(Boolean),
    ]),
  ];
  const renderChips = () => {
    input.placeholder = names.length ? "" : strings.typeAndEnter;
    chipList.replaceChildren(
      ...names.map((name, index) =>
        createElement(
          "span.chip",
          {},
          toText(name),
          createElement("button.icon.remove", {
            "aria-label": formatString(strings.removeNamed, { name: toText(name) }),
            onclick: () => removeChip(index),
          }),
        ),
      ),
    );
  };
  const commitInput = () => {
    if (!input.value) return;
    names.splice(0, names.length, ...getAllNames());
    input.value = "";
    renderChips();
  };
  const removeChip = (index) => {
    names.splice(index, 1);
    renderChips();
    input.focus();
    onValue(unwrapSingleton(getAllNames()));
  };
  input.oninput = () => onValue(unwrapSingleton(getAllNames()));
  input.onkeydown = (event) => {
    if (event.isComposing) return;
    if (event.key === "Backspace" && !input.value && names.length) removeChip(names.length - 1);
    if (event.key !== "Enter" && event.key !== ",") return;
    event.preventDefault();
    commitInput();
  };
  const container = createElement("div.chips", {}, chipList, input, datalist);
  container.addEventListener("focusout", (event) => {
    if (!container.contains(event.relatedTarget)) runAfterClick(commitInput);
  });
  renderChips();
  return container;
}

/** Wrap `input` with its label and optional help text. */
export function renderLabelledField(label, input, { help, fieldRef, wide } = {}) {
  input.id = generateId();
  const hint = help && createElement("small", { id: generateId() }, help);
  if (hint) input.setAttribute("aria-describedby", hint.id);
  return createElement(
    wide ? "div.field.wide" : "div.field",
    { "data-field-path": fieldRef?.pathKey },
    createElement("label", { for: input.id }, label),
    input,
    hint,
  );
}

/**
 * Render rows that can be added and removed. `getPath` returns a row's config path. If rows share a path,
 * only the first is passed to `writeItems`.
 */
export function renderRowEditor({ items, renderRow, getPath, writeItems, createItem, addLabel }) {
  const list = createElement("div.entries");
  const rowElements = new Map();
  const markDuplicateRows = () => {
    const itemsByPath = new Map();
    items.forEach((item, index) => {
      const path = JSON.stringify(getPath(item, index));
      const rowElement = rowElements.get(item);
      rowElement.dataset.fieldPath = path;
      rowElement.querySelector(".duplicate-error").hidden = !itemsByPath.has(path);
      if (!itemsByPath.has(path)) itemsByPath.set(path, item);
    });
    return [...itemsByPath.values()];
  };
  const commitRows = () => writeItems(markDuplicateRows());
  const addButton = createElement(
    "button.small.add",
    {
      onclick() {
        items.push(createItem());
        appendRow(items.at(-1)).querySelector("input, select").focus();
        commitRows();
      },
    },
    addLabel,
  );

  function appendRow(item) {
    const removeRow = () => {
      items.splice(items.indexOf(item), 1);
      rowElements.get(item).remove();
      addButton.focus();
      commitRows();
    };
    const controls = createElement("div.controls");
    const rerenderRow = () => setChildren(controls, renderRow(item, commitRows, rerenderRow));
    rerenderRow();
    rowElements.set(
      item,
      createElement(
        "div.entry",
        {},
        controls,
        createElement("button.icon.remove", {
          "aria-label": strings.removeRow,
          title: strings.removeRow,
          onclick: removeRow,
        }),
        createElement("small.duplicate-error", { role: "alert" }, strings.duplicateRow),
      ),
    );
    return list.appendChild(rowElements.get(item));
  }

  items.forEach(appendRow);
  markDuplicateRows();
  return createElement("div.row-editor", {}, list, addButton);
}

/** Render a mapping's additional properties. Properties that the schema declares have their own fields. */
function renderMapEntries(subschema, fieldRef, label) {
  const isDeclaredKey = (key) => Object.hasOwn(subschema.properties ?? {}, key);
  const getEntries = () => Object.entries(toMap(fieldRef.value));
  const valueSchema = isMap(subschema.additionalProperties)
    ? resolveSchemaRef(subschema.additionalProperties)
    : {};
  const keyLabel = subschema.properties ? strings.form.field : strings.form.features.intent;
  return renderRowEditor({
    items: getEntries()
      .filter(([key]) => !isDeclaredKey(key))
      .map(([key, value]) => ({ key, value })),
    addLabel: subschema.properties ? strings.form.addField : strings.form.addIntent,
    createItem: () => ({ key: "", value: valueSchema.enum?.[0] }),
    getPath: (item) => [...fieldRef.path, item.key],
    renderRow: (item, commitRows) => [
      renderControl({ type: "string" }, item.key, (key = "") => commitRows((item.key = key)), {
        "aria-label": keyLabel,
        placeholder: keyLabel,
      }),
      renderControl(valueSchema, item.value, (value) => commitRows((item.value = value)), {
        "aria-label": `${label}: ${strings.form.value}`,
        placeholder: strings.form.value,
      }),
    ],
    writeItems(items) {
      const allEntries = [
        ...getEntries().filter(([key]) => isDeclaredKey(key)),
        ...items.map((item) => [item.key, item.value ?? null]),
      ];
      fieldRef.set(allEntries.length ? Object.fromEntries(allEntries) : undefined);
    },
  });
}

/** Render a checkbox inside its label. */
export function renderCheckbox(label, checked, onChecked) {
  const input = createElement("input", {
    type: "checkbox",
    checked,
    onchange: () => onChecked(input.checked),
  });
  return createElement("label.check", {}, input, label);
}

/** Render a checkbox for each of a list's `choices`. An omitted list means all of them. */
function renderChoiceList(choices, fieldRef) {
  const selected = new Set(toList(fieldRef.value ?? choices));
  // An invalid item also gets a checkbox, so that it can be removed.
  const items = [...new Set([...choices, ...selected])];
  const toggleItem = (item, checked) => {
    if (checked) selected.add(item);
    else selected.delete(item);
    const isDefault = selected.size === choices.length && choices.every((choice) => selected.has(choice));
    fieldRef.set(isDefault ? undefined : items.filter((candidate) => selected.has(candidate)));
  };
  const getLabel = (item) => (choices.includes(item) && strings.fields[item]) || toText(item);
  return createElement(
    "div.row",
    {},
    items.map((item) =>
      renderCheckbox(getLabel(item), selected.has(item), (checked) => toggleItem(item, checked)),
    ),
  );
}

/** Render a labelled control for a scalar subschema, or a fieldset for an object or a list of choices. */
export function renderField(subschema, fieldRef, labelPrefix, attributes) {
  subschema = resolveSchemaRef(subschema);
  const key = fieldRef.path.at(-1);
  const label = strings.fields[`${labelPrefix}.${key}`] ?? strings.fields[key] ?? key;
  const choices = subschema.items?.enum;
  if (subschema.type !== "object" && !choices) {
    const input = renderControl(subschema, fieldRef.value, (value) => fieldRef.set(value), attributes);
    return renderLabelledField(label, input, {
      help: subschema.description,
      fieldRef,
      wide: input.matches("textarea"),
    });
  }
  return createElement(
    "fieldset.nested.wide",
    { "data-field-path": fieldRef.pathKey },
    createElement("legend", {}, label),
    createElement("small", {}, subschema.description),
    subschema.properties && renderFields(subschema, fieldRef, Object.keys(subschema.properties), key),
    choices
      ? renderChoiceList(choices, fieldRef)
      : subschema.additionalProperties !== false && renderMapEntries(subschema, fieldRef, label),
  );
}

/** Render the properties of `subschema` that are listed in `keys`. */
export function renderFields(subschema, fieldRef, keys, labelPrefix) {
  return createElement(
    "div.fields",
    {},
    keys
      .filter((key) => key in subschema.properties)
      .map((key) => renderField(subschema.properties[key], fieldRef.getChild(key), labelPrefix)),
  );
}

/** Return the property names of `subschema` that are not in `excludedKeys`. */
export const getRemainingKeys = (subschema, excludedKeys) =>
  Object.keys(subschema.properties).filter((key) => !excludedKeys.includes(key));

/** Render fields in a details element, initially expanded only if one of them has a value. */
export function renderCollapsibleFields(title, subschema, fieldRef, keys, labelPrefix) {
  const hasValue = keys.some((key) => fieldRef.getChild(key).value !== undefined);
  return createElement(
    "details.group",
    { open: hasValue },
    createElement("summary", {}, title),
    renderFields(subschema, fieldRef, keys, labelPrefix),
  );
}

/** Return a question about the first numeric input whose separator has two readings, if there is one. */
function describeAmbiguousNumber(inputs) {
  for (const { value, inputMode } of inputs) {
    const [text, whole, digits] = value.normalize("NFKC").trim().match(AMBIGUOUS_NUMBER) ?? [];
    if (inputMode && text && !(GROUPED_INTEGER.test(text) && inputMode === "numeric"))
      return formatString(strings.ambiguousNumber, {
        grouped: whole + digits,
        decimal: Number(`${whole}.${digits}`),
      });
  }
}

/**
 * Show each error under its control, and return the diagnostics that were not shown. `depth` is the number of
 * leading path segments that identify the form's owner.
 */
export function renderFieldErrors(form, diagnostics, depth) {
  for (const element of form.querySelectorAll(".field-error")) element.remove();
  for (const element of form.querySelectorAll("[aria-invalid]")) {
    element.removeAttribute("aria-invalid");
    element.removeAttribute("aria-errormessage");
  }
  const containersByPath = new Map(
    [...form.querySelectorAll("[data-field-path]")]
      .reverse()
      .map((container) => [container.dataset.fieldPath, container]),
  );
  return diagnostics.filter((diagnostic) => {
    const path = diagnostic.path.slice(depth);
    const listPath = typeof path.at(-1) === "number" ? path.slice(0, -1) : path;
    const container =
      diagnostic.level === "error" &&
      (containersByPath.get(JSON.stringify(path)) ?? containersByPath.get(JSON.stringify(listPath)));
    if (!container) return true;
    const inputs = container.matches("fieldset") ? [] : [...container.querySelectorAll("input, textarea")];
    const emptyInputs = inputs.filter(
      (input) => !input.value && !input.parentNode.querySelector(":scope > .chip-list > .chip"),
    );
    const errorElement = createElement(
      "small.field-error",
      { id: generateId(), "aria-live": "polite" },
      emptyInputs.length ? strings.required : (describeAmbiguousNumber(inputs) ?? diagnostic.message),
    );
    if (container.querySelector(":scope > .field-error")?.textContent !== errorElement.textContent)
      container.append(errorElement);
    for (const input of emptyInputs.length ? emptyInputs : inputs) {
      input.setAttribute("aria-invalid", "true");
      input.setAttribute("aria-errormessage", container.lastElementChild.id);
    }
    const group = container.closest("details");
    if (group) group.open = true;
    return false;
  });
}
