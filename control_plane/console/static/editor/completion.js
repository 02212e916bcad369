// Completes keys and values from the schema. The text is rarely valid during typing, so the config path at
// the cursor is derived from indentation and brackets alone.
import { toList } from "./config.js";
import { createElement, resolveSchemaRef, schema } from "./page.js";

const LIST_ITEM = Symbol("list item");
const TOKEN =
  /(?<=^|\s)#.*|("(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[^\s"'{}[\],#-][^\n{}[\],#]*?)[ \t]*:(?=\s|$|(?<=":))|-(?=\s)|[{}[\],\n]|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[^\s{}[\],]+/g;
const MODEL_NAME_FIELDS = ["target", "fallback", "fast", "slow"];

/** Return the config path at the end of `text`, whether a value is expected there, and the model names. */
function scanContext(text) {
  const stack = [];
  const models = [];
  let [lineStart, flowDepth, expectsValue] = [0, 0, false];
  const popBlockFrames = (column, isItem) => {
    // List items may have the same indentation as their parent key.
    const isClosed = (frame) =>
      frame.column > column || (frame.column === column && (!isItem || frame.segment === LIST_ITEM));
    while (stack.length && isClosed(stack.at(-1))) stack.pop();
  };
  const popFlowKey = () => {
    while (!stack.at(-1).isFlow) stack.pop();
  };
  const getPath = () => stack.map((frame) => frame.segment).filter((segment) => segment !== undefined);
  for (const { 0: token, 1: key, index } of text.matchAll(TOKEN)) {
    const column = index - lineStart;
    if (key !== undefined) {
      if (!flowDepth) popBlockFrames(column, false);
      stack.push({ segment: key.replace(/^["']|["']$/g, ""), column });
      if (stack.length <= 4 && getPath().length === 2 && getPath()[0] === "models") models.push(getPath()[1]);
      expectsValue = true;
    } else if (token === "\n") {
      lineStart = index + 1;
      expectsValue &&= flowDepth > 0;
    } else if (token === "-" && !flowDepth) {
      popBlockFrames(column, true);
      stack.push({ segment: LIST_ITEM, column });
    } else if (token === "{" || token === "[") {
      stack.push({ isFlow: true, segment: token === "[" ? LIST_ITEM : undefined, column });
      flowDepth++;
      expectsValue = false;
    } else if (flowDepth && [",", "}", "]"].includes(token)) {
      popFlowKey();
      expectsValue = false;
      if (token !== ",") [, flowDepth] = [stack.pop(), flowDepth - 1];
    }
  }
  if (!flowDepth && !expectsValue) popBlockFrames(text.length - lineStart, false);
  return { path: getPath(), expectsValue, models };
}

function getSubschema(path) {
  return path.reduce(
    (subschema, segment) =>
      resolveSchemaRef(
        segment === LIST_ITEM
          ? subschema.items
          : (subschema.properties?.[segment] ?? (subschema.additionalProperties || undefined)),
      ),
    schema,
  );
}

function getCandidates(editor, start) {
  const { path, expectsValue } = scanContext(editor.getRange({ line: 0, ch: 0 }, start));
  const subschema = getSubschema(path);
  const lastKey = path.findLast((segment) => segment !== LIST_ITEM);
  const getModelNames = () => scanContext(editor.getValue()).models;
  if (path[0] !== "models" && MODEL_NAME_FIELDS.includes(lastKey) && !subschema.properties)
    return getModelNames().map((name) => ({ name }));
  if (expectsValue && subschema.type === "boolean")
    return ["true", "false"].map((name) => ({ name, isLiteral: true }));
  if (expectsValue || subschema.enum) return toList(subschema.enum).map((name) => ({ name }));
  if (lastKey === "split") return getModelNames().map((name) => ({ name, isKey: true }));
  return Object.entries(subschema.properties ?? {}).map(([name, field]) => ({
    name,
    isKey: true,
    help: resolveSchemaRef(field).description,
  }));
}

/** Return the CodeMirror hints for the cursor position, or null if there are none to offer. */
export function getCompletions(editor) {
  const cursor = editor.getCursor();
  const line = editor.getLine(cursor.line);
  const linePrefix = line.slice(0, cursor.ch);
  if (/(^|\s)#/.test(linePrefix)) return null;
  const [, quote, prefix] = linePrefix.match(/("?)((?:[\p{L}\p{N}_][\p{L}\p{N}_.-]*)?)$/u);
  const [suffix, closingQuote] = line.slice(cursor.ch).match(/^[\p{L}\p{N}_.-]*("?)/u);
  const from = { line: cursor.line, ch: cursor.ch - prefix.length - quote.length };
  const to = { line: cursor.line, ch: cursor.ch + suffix.length - (quote ? 0 : closingQuote.length) };
  const hasColon = /^\s*:/.test(line.slice(to.ch));
  const needsQuotes = quote || /^\s*\{/.test(editor.getLine(0));
  const candidates = getCandidates(editor, from);
  // Offer nothing after a complete name, so that Enter inserts a newline instead of a longer name.
  if (candidates.some(({ name, isKey }) => name === prefix && (!isKey || hasColon))) return null;
  const list = candidates
    .filter(({ name }) => name.includes(prefix))
    .sort((a, b) => b.name.startsWith(prefix) - a.name.startsWith(prefix))
    .map(({ name, isKey, isLiteral, help }) => ({
      text: (needsQuotes && !isLiteral ? JSON.stringify(name) : name) + (isKey && !hasColon ? ": " : ""),
      render: (element) => element.append(createElement("code", {}, name), createElement("small", {}, help)),
    }));
  return { list, from, to };
}
