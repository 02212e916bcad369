// The data that the server embeds in the page, and DOM and formatting helpers. Strings are always inserted as
// text nodes, never as HTML.
const readEmbeddedJson = (id) => JSON.parse(document.getElementById(id).textContent);

export const settings = readEmbeddedJson("settings");
export const strings = readEmbeddedJson("strings");
export const schema = readEmbeddedJson("schema");

/** Return the element with the given id. */
export const getElement = (id) => document.getElementById(id);

/** Create an element from "tag.class1.class2". Attributes that are undefined or false are omitted. */
export function createElement(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  if (classes.length) element.className = classes.join(" ");
  if (name === "button") element.type = "button";
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on") || key === "value") element[key] = value;
    else if (value !== undefined && value !== false) element.setAttribute(key, value === true ? "" : value);
  }
  setChildren(element, children);
  return element;
}

/** Replace the children of `element`. Nested arrays are flattened, and falsy values except 0 are dropped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
}

/** Replace each {name} in `template` with text or elements, and return the parts as an array. */
export const interpolate = (template, values) =>
  template.split(/\{(\w+)\}/).map((part, index) => (index % 2 ? values[part] : part));

/** Replace each {name} in `template` with text, and return a string. */
export const formatString = (template, values) => interpolate(template, values).join("");

const language = document.documentElement.lang;
const numberFormat = new Intl.NumberFormat(language, { maximumFractionDigits: 12 });
const percentFormat = new Intl.NumberFormat(language, { style: "percent", maximumFractionDigits: 1 });
const listFormats = Object.fromEntries(
  ["conjunction", "disjunction"].map((type) => [type, new Intl.ListFormat(language, { type })]),
);

/** Convert any config value to a string: null and undefined to "", objects to JSON. */
export const toText = (value) =>
  value == null ? "" : typeof value === "object" ? JSON.stringify(value) : String(value);

/** Format a number for the page's locale. Any other value is converted with `toText`. */
export const formatNumber = (value) =>
  typeof value === "number" ? numberFormat.format(value) : toText(value);

/** Format a fraction from 0 to 1 as a percentage. */
export const formatPercent = (share) =>
  share > 0 && share < 0.001 ? `<${percentFormat.format(0.001)}` : percentFormat.format(share);

/** Interleave `items` (text or elements) with the locale's "and" or "or" separators. */
export function formatList(items, type = "conjunction") {
  const parts = listFormats[type].formatToParts(items.map((_, index) => String(index)));
  return parts.map((part) => (part.type === "element" ? items[part.value] : part.value));
}

/** Resolve a subschema's `$ref`. Its own keywords override those of the referenced schema. */
export function resolveSchemaRef(subschema = {}) {
  if (!subschema.$ref) return subschema;
  const { $ref, ...overrides } = subschema;
  return { ...resolveSchemaRef(schema.$defs[$ref.split("/").pop()]), ...overrides };
}

let isMouseDown = false;
addEventListener("mousedown", () => (isMouseDown = true), true);
for (const type of ["mouseup", "keydown"]) addEventListener(type, () => (isMouseDown = false), true);

/**
 * Call `callback` once a click in progress has been dispatched. A field loses focus on mousedown, and a
 * layout change at that moment would move the click's target away from the pointer.
 */
export function runAfterClick(callback) {
  if (isMouseDown) addEventListener("mouseup", () => setTimeout(callback), { once: true, capture: true });
  else callback();
}

const NOTIFICATION_TIMEOUT_MS = 8000;
let notificationTimer;

/** Show a notification. A `persistent` one remains until the user dismisses it. */
export function showNotification(text, { persistent = false } = {}) {
  const message = getElement("message");
  Object.assign(message, {
    textContent: text,
    hidden: false,
    className: `notice ${persistent ? "warning" : "info"}`,
  });
  clearTimeout(notificationTimer);
  const hideNotification = () => {
    message.hidden = true;
  };
  if (persistent)
    message.append(
      createElement("button.icon.remove", { "aria-label": strings.done, onclick: hideNotification }),
    );
  else notificationTimer = setTimeout(hideNotification, NOTIFICATION_TIMEOUT_MS);
}

/** Show a modal dialog, and resolve to whether the user confirmed. */
export function requestConfirmation(question, confirmLabel) {
  const dialog = getElement("confirm");
  getElement("question").textContent = question;
  dialog.querySelector("[value=yes]").textContent = confirmLabel;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "yes");
  });
}
