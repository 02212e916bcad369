// Parses YAML or JSON into data, and into a syntax tree with the source offsets of each node.
import {
  COLLECTION_STYLE,
  CORE_SCHEMA,
  EVENT_ID,
  SCALAR_STYLE,
  getScalarValue,
  parseEvents,
} from "../vendor/js-yaml.js";

export const MERGE_KEY = "<<";
const MAX_DEPTH = 20;
const MAX_VALUES = 300_000;
const MAX_PADDING_ATTEMPTS = 100;
const PADDING = " ".repeat(24);
const OFFSET_FIELDS = ["start", "valueStart", "valueEnd", "anchorStart", "anchorEnd"];
const SEPARATOR = /(?:[\s,]|#.*)*/y;
const COLON = /(?:\s|#.*)*:/y;
const GROUPED_NUMBER = /^[-+]?\d[\d_]*(\.[\d_]*)?$/;

/** Return whether `value` is a mapping: an object that is neither null nor an array. */
export const isMap = (value) => value !== null && typeof value === "object" && !Array.isArray(value);

/** Compare two values structurally, ignoring key order. */
export function isDeepEqual(a, b) {
  if (a === null || b === null || typeof a !== "object" || typeof b !== "object")
    return a === b || Object.is(a, b);
  const keys = Object.keys(a);
  return (
    Array.isArray(a) === Array.isArray(b) &&
    keys.length === Object.keys(b).length &&
    keys.every((key) => Object.hasOwn(b, key) && isDeepEqual(a[key], b[key]))
  );
}

/**
 * Parse `text` into `{text, root, origins, data}`, or throw if it is invalid. `origins` maps each collection
 * in `data` to its syntax node by identity, so the mapping survives a move.
 */
export function parseDocument(text) {
  const root = buildTree(text);
  const origins = new WeakMap();
  let valueCount = 0;

  function toData(node, isCopy) {
    if (++valueCount > MAX_VALUES) throw new Error(`aliases expand to more than ${MAX_VALUES} values`);
    if (node.kind === "alias") return toData(node.target, true);
    if (node.kind === "scalar") return node.value;
    const data =
      node.kind === "list" ? node.entries.map((entry) => toData(entry.node, isCopy)) : toMap(node, isCopy);
    if (!isCopy) origins.set(data, node);
    return data;
  }

  function toMap(node, isCopy) {
    const map = Object.create(null);
    for (const { key, node: value } of node.entries) {
      if (key in map) throw new Error(`duplicate key ${key}`);
      map[key] = toData(value, isCopy || key === MERGE_KEY);
    }
    const { [MERGE_KEY]: bases = [] } = map;
    delete map[MERGE_KEY];
    for (const base of [bases].flat()) {
      if (!isMap(base)) throw new Error("only a mapping can be merged");
      for (const key of Object.keys(base)) if (!(key in map)) map[key] = base[key];
    }
    return map;
  }

  return { text, root, origins, data: toData(root, false) };
}

/**
 * The server accepts a closing bracket at the indentation of its key, but js-yaml requires a deeper one.
 * Parse a copy with those lines padded, then map the event offsets back to `text`.
 */
function parseLenientEvents(text) {
  const lines = text.split("\n");
  const paddedLineIndexes = new Set();
  for (let attempt = 0; ; attempt++) {
    const paddedLines = lines.map((line, index) => (paddedLineIndexes.has(index) ? PADDING + line : line));
    try {
      const events = parseEvents(paddedLines.join("\n"), { maxDepth: MAX_DEPTH });
      return paddedLineIndexes.size
        ? removePaddingFromOffsets(events, paddedLines, paddedLineIndexes)
        : events;
    } catch (error) {
      if (
        error.reason !== "deficient indentation" ||
        paddedLineIndexes.has(error.mark.line) ||
        attempt === MAX_PADDING_ATTEMPTS
      )
        throw error;
      paddedLineIndexes.add(error.mark.line);
      lines.forEach((line, index) => /^ *[\]}],?\s*(#.*)?$/.test(line) && paddedLineIndexes.add(index));
    }
  }
}

function removePaddingFromOffsets(events, lines, paddedLineIndexes) {
  const shifts = new Int32Array(lines.reduce((size, line) => size + line.length + 1, 0));
  let [offset, shift] = [0, 0];
  lines.forEach((line, index) => {
    shifts[offset] = shift;
    if (paddedLineIndexes.has(index)) shift += PADDING.length;
    shifts.fill(shift, offset + 1, (offset += line.length + 1));
  });
  for (const event of events) {
    for (const field of OFFSET_FIELDS) if (event[field] >= 0) event[field] -= shifts[event[field]];
  }
  return events;
}

/**
 * A node spans `start` to `end`, excluding its anchor. An entry's `headOffset` is the start of its key or
 * dash.
 */
function buildTree(text) {
  const events = parseLenientEvents(text);
  const anchors = new Map();
  let eventIndex = 1;
  let cursor = 0;

  function findMatchEnd(pattern) {
    pattern.lastIndex = cursor;
    return pattern.test(text) ? pattern.lastIndex : cursor;
  }

  function parseNode() {
    const event = events[eventIndex++];
    const anchor = event.anchorStart >= 0 ? text.slice(event.anchorStart, event.anchorEnd) : null;
    if (event.type === EVENT_ID.ALIAS) {
      if (!anchors.has(anchor)) throw new Error(`the alias *${anchor} has no anchor before it`);
      cursor = event.anchorEnd;
      return {
        kind: "alias",
        name: anchor,
        target: anchors.get(anchor),
        start: event.anchorStart - 1,
        end: cursor,
      };
    }
    if (event.tagStart >= 0) throw new Error("YAML tags are not supported");
    if (anchor) cursor = event.anchorEnd;
    const parsedNode = event.type === EVENT_ID.SCALAR ? parseScalar(event) : parseCollection(event);
    if (anchor) anchors.set(anchor, Object.assign(parsedNode, { anchor }));
    return parsedNode;
  }

  function parseScalar(event) {
    if (event.valueStart < 0) return { kind: "scalar", value: null, source: "", start: cursor, end: cursor };
    const source = getScalarValue(text, event);
    let [start, end] = [event.valueStart, event.valueEnd];
    if (event.style >= SCALAR_STYLE.LITERAL_BLOCK) {
      start = findMatchEnd(SEPARATOR);
      end = start + text.slice(start, end).replace(/(\n *)+$/, "").length;
    } else if (event.style !== SCALAR_STYLE.PLAIN) [start, end] = [start - 1, end + 1];
    cursor = end;
    return {
      kind: "scalar",
      value: event.style === SCALAR_STYLE.PLAIN ? parsePlainScalar(source) : source,
      source,
      start,
      end,
    };
  }

  function parseCollection(event) {
    const kind = event.type === EVENT_ID.MAPPING ? "map" : "list";
    const flow = event.style === COLLECTION_STYLE.FLOW;
    const entries = [];
    cursor = flow ? event.start + 1 : event.start;
    while (events[eventIndex].type !== EVENT_ID.POP) {
      const entry = { headOffset: findMatchEnd(SEPARATOR) };
      if (kind === "map") {
        const key = parseNode();
        if (key.kind !== "scalar") throw new Error("a mapping key must be a scalar");
        Object.assign(entry, { key: key.source, keyEnd: key.end });
        cursor = findMatchEnd(COLON);
      } else if (!flow) cursor = entry.headOffset + 1;
      entry.node = parseNode();
      entries.push(entry);
    }
    eventIndex++;
    if (flow) cursor = findMatchEnd(SEPARATOR) + 1;
    return { kind, flow, entries, start: event.start, end: cursor };
  }

  return events.length ? parseNode() : { kind: "scalar", value: null };
}

/** Resolve a plain scalar. Like the server's parser, treat 128_000 as a number. */
function parsePlainScalar(source) {
  return GROUPED_NUMBER.test(source)
    ? Number(source.replaceAll("_", ""))
    : CORE_SCHEMA.resolveImplicitScalarTag(source).value;
}
