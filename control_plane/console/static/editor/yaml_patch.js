// Patches changed data into the text that it was parsed from. Unchanged nodes retain their source text,
// layout and comments, and an entry's comments move with it.
import { findLineEnd, findLineStart, restoreComments } from "./yaml_comments.js";
import { MERGE_KEY, isDeepEqual, isMap, parseDocument } from "./yaml_tree.js";

const PLAIN_SCALAR = /^\p{L}([\p{L}\p{N}_./ -]*[\p{L}\p{N}_.-])?$/u;
const KEYWORD = /^(true|false|null|yes|no|on|off|y|n)$/i;
const UNPRINTABLE = /[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]/g;
const BLOCK_STYLE_PATHS = /^(routes|models|default|routes\/|models\/)$/;

/** Return the text of `document`, patched to represent `data`. Throw if it would parse to anything else. */
export function patchDocument(document, data) {
  const patched = parseDocument(new PatchWriter(document).writeDocument(data));
  const text = restoreComments(document, patched, data);
  if (!isDeepEqual((text === patched.text ? patched : parseDocument(text)).data, data))
    throw new Error("the patched text does not parse to the edited data");
  return text;
}

function quoteString(text) {
  return JSON.stringify(text).replace(
    UNPRINTABLE,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

const isEmpty = (value) => value === null || typeof value !== "object" || !Object.keys(value).length;
const isBlock = (node) => node.entries && !node.flow;

/** Only top-level fields and their direct members have distinct paths, such as "routes" and "routes/". */
const getChildPath = (parentPath, key) => (parentPath === "" ? key : `${parentPath}/`);

class PatchWriter {
  constructor({ text, root, origins }) {
    Object.assign(this, { text, root, origins, anchors: new Map() });
    this.isJson = root.flow && /^\s*\{\s*["}]/.test(text);
  }

  writeDocument(data) {
    const { from, to, text } = this.writeCollection(this.root, data, "");
    return this.text.slice(0, from) + text + this.text.slice(to);
  }

  /** Return the replacement for `node`, or null if its whole entry must be regenerated. */
  writeValue(node, value, path, inFlow) {
    let replacement;
    const needsBlockStyle = !inFlow && BLOCK_STYLE_PATHS.test(path) && !isEmpty(value);
    const isSameKind = node.kind === (Array.isArray(value) ? "list" : isMap(value) && "map");
    const isUnchanged =
      node.kind === "alias"
        ? this.anchors.has(node.name) && isDeepEqual(this.anchors.get(node.name), value)
        : node.kind === "scalar" && isDeepEqual(node.value, value);
    if (isUnchanged)
      replacement = { from: node.start, to: node.end, text: this.text.slice(node.start, node.end) };
    else if (isSameKind && (node.flow ? node.entries.length || !needsBlockStyle : !isEmpty(value)))
      replacement = this.writeCollection(node, value, path);
    else if (needsBlockStyle || isBlock(node) || node.start === node.end) return null;
    else replacement = { from: node.start, to: node.end, text: this.writeInline(value) };
    if (node.anchor) this.anchors.set(node.anchor, value);
    return replacement;
  }

  writeCollection(node, value, path) {
    const members =
      node.kind === "list" ? this.matchListMembers(node, value) : this.matchMapMembers(node, value);
    return node.flow ? this.writeFlow(node, members, path) : this.writeBlock(node, members, path);
  }

  /** A member is a value to write, paired with its original entry if it has one. */
  matchListMembers(node, list) {
    const entriesByNode = new Map(node.entries.map((entry) => [entry.node, entry]));
    const unclaimedEntries = new Set(node.entries);
    const claimEntry = (entry) => (unclaimedEntries.delete(entry) ? entry : undefined);
    const members = list.map((value) => ({
      value,
      entry: claimEntry(entriesByNode.get(this.origins.get(value))),
    }));
    for (const member of members) {
      member.entry ??= claimEntry(
        [...unclaimedEntries].find(
          (entry) => entry.node.kind === "scalar" && entry.node.value === member.value,
        ),
      );
    }
    members.forEach((member, index) => {
      if (!isMap(member.value) || node.entries[index]?.node.kind === "alias")
        member.entry ??= claimEntry(node.entries[index]);
    });
    return members;
  }

  matchMapMembers(node, map) {
    const remainingKeys = new Set(Object.keys(map));
    const keyByNode = new Map([...remainingKeys].map((key) => [this.origins.get(map[key]), key]));
    const inherited = this.getInheritedFields(node, map);
    const members = [];
    let insertIndex;
    for (const entry of node.entries) {
      const key = keyByNode.get(entry.node) ?? entry.key;
      if (entry.key === MERGE_KEY && inherited) members.push({ key, entry, value: inherited.bases });
      else if (remainingKeys.delete(key)) members.push({ key, entry, value: map[key] });
      else insertIndex ??= members.length;
    }
    const addedKeys = [...remainingKeys].filter((key) => !isDeepEqual(inherited?.fields[key], map[key]));
    members.splice(insertIndex ?? members.length, 0, ...addedKeys.map((key) => ({ key, value: map[key] })));
    return members;
  }

  /** A merge key is retained only if its anchors still precede it and add no field that `map` lacks. */
  getInheritedFields(node, map) {
    const mergeNode = node.entries.find((entry) => entry.key === MERGE_KEY)?.node;
    if (!mergeNode) return null;
    const sources = mergeNode.kind === "list" ? mergeNode.entries.map((entry) => entry.node) : [mergeNode];
    const bases = sources.map((source) => this.anchors.get(source.name));
    if (!bases.every(isMap)) return null;
    const fields = Object.assign(Object.create(null), ...bases.toReversed());
    return Object.keys(fields).every((key) => Object.hasOwn(map, key))
      ? { fields, bases: mergeNode.kind === "list" ? bases : bases[0] }
      : null;
  }

  /** Rewrite an original entry from its head offset to `end`. Return null if it cannot be reused. */
  rewriteEntry({ key, value, entry }, end, path, inFlow) {
    const replacement = entry && this.writeValue(entry.node, value, getChildPath(path, key), inFlow);
    if (!replacement) return null;
    const head =
      key === entry.key
        ? this.text.slice(entry.headOffset, replacement.from)
        : this.writeInline(key) + this.text.slice(entry.keyEnd, replacement.from);
    return head + replacement.text + this.text.slice(replacement.to, end);
  }

  writeFlow(node, members, path) {
    const { text } = this;
    const { entries } = node;
    const opening = text.slice(node.start, entries[0]?.headOffset ?? node.start + 1);
    const closing = text.slice(entries.at(-1)?.node.end ?? node.start + 1, node.end);
    const indent = opening.match(/\n[ \t]*$/)?.[0];
    const separators = new Map(
      entries
        .slice(1)
        .map((entry, index) => [entries[index], text.slice(entries[index].node.end, entry.headOffset)]),
    );
    const parts = members.map((member, index) => {
      const key = member.key === undefined ? "" : `${this.writeInline(member.key)}: `;
      const body =
        this.rewriteEntry(member, member.entry?.node.end, path, true) ?? key + this.writeInline(member.value);
      const separator = separators.get(member.entry) ?? `,${indent ?? " "}`;
      return index < members.length - 1 || separator.includes("#") ? body + separator : body;
    });
    const content = parts.join("");
    const end = !content || /\n[ \t]*$/.test(content) ? closing.replace(/^\s*,/, "") : closing;
    return { from: node.start, to: node.end, text: opening + content + end };
  }

  writeBlock(node, members, path) {
    const { column, from, startsLine, slots } = (node.layout ??= this.computeLayout(node));
    const indent = " ".repeat(column);
    const retainedEntries = new Set(members.map((member) => member.entry));
    // Blank lines and detached comments keep their positions when entries move.
    const gaps = [];
    let orphanedComments = "";
    let spacing = "";
    for (const [entry, { gap }] of slots) {
      const hasComment = gap.includes("#");
      if (!hasComment) spacing = gap;
      if (retainedEntries.has(entry)) {
        gaps.push(orphanedComments + gap);
        orphanedComments = "";
      } else if (hasComment) orphanedComments += gap;
    }
    let gapIndex = 0;
    const lines = members.map((member, index) => {
      const slot = slots.get(member.entry);
      const body =
        this.rewriteEntry(member, slot?.end, path, false) ?? this.writeNewEntry(member, indent, path);
      const gap = slot ? gaps[gapIndex++] : spacing;
      const leadingGap =
        index === 0 ? gap.replace(/^\s*\n/, "") : slot && gapIndex === 1 ? gap || spacing : gap;
      return leadingGap + (slot?.comments ?? "") + indent + body;
    });
    const replacement = lines.join("\n") + (orphanedComments && `\n${orphanedComments.trimEnd()}`);
    return {
      from,
      to: slots.get(node.entries.at(-1)).end,
      text: startsLine ? replacement : replacement.trimStart(),
    };
  }

  /** An entry owns the comments directly above it, and the more deeply indented comments below it. */
  computeLayout(node) {
    const { text } = this;
    const firstOffset = node.entries[0].headOffset;
    const column = firstOffset - findLineStart(text, firstOffset);
    const startsLine = !text.slice(firstOffset - column, firstOffset).trim();
    let from = startsLine ? firstOffset - column : firstOffset;
    while (startsLine && from && /^ *#/.test(text.slice(findLineStart(text, from - 1), from)))
      from = findLineStart(text, from - 1);
    const slots = new Map();
    let previousEnd = from;
    for (const entry of node.entries) {
      const precedingText = text.slice(previousEnd, Math.max(previousEnd, entry.headOffset - column));
      const comments = precedingText.match(/(?:^|(?<=\n))(?:[ \t]*#.*\n)*$/)[0];
      let end = findLineEnd(text, entry.node.end);
      while (text.slice(end + 1, findLineEnd(text, end + 1)).match(/^ *#/)?.[0].length > column + 1)
        end = findLineEnd(text, end + 1);
      slots.set(entry, {
        gap: precedingText.slice(0, precedingText.length - comments.length),
        comments,
        end,
      });
      previousEnd = end + 1;
    }
    return { column, from, startsLine, slots };
  }

  writeNewEntry({ key, value }, indent, parentPath) {
    const path = getChildPath(parentPath, key);
    const head = key === undefined ? "-" : `${this.writeInline(key)}:`;
    if (isEmpty(value) || !BLOCK_STYLE_PATHS.test(path)) return `${head} ${this.writeInline(value)}`;
    const childIndent = `${indent}  `;
    const members = Object.entries(value).map(([name, item]) => ({
      key: Array.isArray(value) ? undefined : name,
      value: item,
    }));
    const lines = members.map((member) => this.writeNewEntry(member, childIndent, path));
    return head + (key === undefined ? " " : `\n${childIndent}`) + lines.join(`\n${childIndent}`);
  }

  writeInline(value) {
    if (Array.isArray(value)) return `[${value.map((item) => this.writeInline(item)).join(", ")}]`;
    if (isMap(value))
      return `{${Object.entries(value)
        .map(([key, item]) => `${this.writeInline(key)}: ${this.writeInline(item)}`)
        .join(", ")}}`;
    if (typeof value !== "string") return String(value);
    return !this.isJson && PLAIN_SCALAR.test(value) && !KEYWORD.test(value) ? value : quoteString(value);
  }
}
