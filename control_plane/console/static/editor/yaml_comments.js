// Restores the comments that a patch has dropped. Only the deletion of a route or a model deletes comments.
import { isMap } from "./yaml_tree.js";

/** Return the offset of the start of the line that contains `offset`. */
export const findLineStart = (text, offset) => (offset ? text.lastIndexOf("\n", offset - 1) + 1 : 0);

/** Return the offset of the line break at or after `offset`, or the length of `text`. */
export function findLineEnd(text, offset) {
  const index = text.indexOf("\n", offset);
  return index < 0 ? text.length : index;
}

const getIndent = (text, offset) => text.slice(findLineStart(text, offset), offset).match(/^ */)[0];

/**
 * Return `{comments, scalarMask}`. A comment's `chain` lists the entries from the root to the one that it
 * describes, and `scalarMask` is 1 at each offset within a scalar.
 */
function indexComments({ text, root }) {
  const chains = [];
  const scalarMask = new Uint8Array(text.length);
  (function visitNode(node, chain) {
    if (node.kind === "scalar") {
      const isBlockScalar = /[|>]/.test(text[node.start]);
      scalarMask.fill(1, isBlockScalar ? findLineEnd(text, node.start) : node.start, node.end);
    }
    for (const entry of node.entries ?? []) {
      if (entry.keyEnd) scalarMask.fill(1, entry.headOffset, entry.keyEnd);
      chains.push([...chain, entry]);
      visitNode(entry.node, chains.at(-1));
    }
  })(root, []);

  const getOffset = (index) => chains[index]?.at(-1).headOffset;
  const comments = [];
  let [nextIndex, end] = [0, 0];
  for (const { index: start } of text.matchAll(/(?<!\S)#/g)) {
    if (start < end || scalarMask[start]) continue;
    end = findLineEnd(text, start);
    while (getOffset(nextIndex) < start) nextIndex++;
    const lineStart = findLineStart(text, start);
    const isInline = Boolean(text.slice(lineStart, start).trim());
    const isBelow = start - lineStart > getIndent(text, getOffset(nextIndex) ?? 0).length;
    let index = isInline || isBelow ? nextIndex - 1 : nextIndex;
    while (isInline && getOffset(index - 1) >= lineStart) index--;
    const isDetached = !isInline && !isBelow && /\n\s*\n/.test(text.slice(start, getOffset(index)));
    comments.push({ text: text.slice(start, end).trimEnd(), chain: chains[index] ?? [], isInline, isDetached });
  }
  return { comments, scalarMask };
}

/** Map each syntax node of the original document to the entry that its value has in the patched one. */
function mapMovedNodes(origins, value, node, entriesByNode = new Map()) {
  node.entries?.forEach((entry, index) => {
    const child = value?.[entry.key ?? index];
    if (origins.has(child)) entriesByNode.set(origins.get(child), entry);
    mapMovedNodes(origins, child, entry.node, entriesByNode);
  });
  return entriesByNode;
}

/**
 * Follow `chain` through the patched document. Return the entry that replaces its last one, or else the
 * nearest ancestor. Return null if the chain leads through a deleted route or model.
 */
function findPatchedEntry({ chain, isDetached }, originalRoot, patchedRoot, entriesByNode) {
  let [parent, originalParent] = [{ node: patchedRoot }, originalRoot];
  for (const [depth, entry] of chain.entries()) {
    const isSame = (a, b) => (a.key ?? a.node.source ?? a) === (b.key ?? b.node.source ?? b);
    const siblings = parent.node.entries ?? [];
    const match = entriesByNode.get(entry.node) ?? siblings.find((sibling) => isSame(sibling, entry));
    if (!match) {
      const section = chain[0].key;
      const isDeleted = depth ? depth === 1 && ["routes", "models"].includes(section) : section === "default";
      if (isDeleted) return isDetached ? parent : null;
      const isAdded = (sibling) => !originalParent.entries.some((original) => isSame(sibling, original));
      return siblings.find(isAdded) ?? parent;
    }
    [parent, originalParent] = [match, entry.node];
  }
  return parent;
}

/** Return the text of `patched`, plus each comment of `original` that it lacks. Both are parsed documents. */
export function restoreComments(original, patched, data) {
  const { text } = patched;
  if (!original.text.includes("#") || !isMap(data)) return text;
  const { comments, scalarMask } = indexComments(patched);
  const entriesByNode = mapMovedNodes(original.origins, data, patched.root);
  const unclaimed = Map.groupBy(comments, (comment) => comment.text);
  const claimComment = ({ text: commentText }, isMatch) => {
    const candidates = unclaimed.get(commentText) ?? [];
    const index = candidates.findIndex(isMatch);
    return index >= 0 && candidates.splice(index, 1);
  };
  // Equal texts are paired by entry first, so that the copy that was dropped is the one that is restored.
  const missing = (original.comments ??= indexComments(original).comments)
    .map((comment) => ({
      ...comment,
      entry: findPatchedEntry(comment, original.root, patched.root, entriesByNode),
    }))
    .filter(({ entry }) => entry)
    .filter((comment) => !claimComment(comment, ({ chain }) => chain.at(-1) === comment.entry))
    .filter((comment) => !claimComment(comment, () => true));

  const usedLineEnds = new Set();
  const insertions = missing.map(({ text: comment, entry: { headOffset = 0 }, isInline }) => {
    const lineEnd = findLineEnd(text, headOffset);
    const isLineFree =
      !usedLineEnds.has(lineEnd) && !scalarMask[lineEnd] && !text.slice(headOffset, lineEnd).includes("#");
    if (!isInline || !isLineFree)
      return [findLineStart(text, headOffset), `${getIndent(text, headOffset)}${comment}\n`];
    usedLineEnds.add(lineEnd);
    return [lineEnd, `  ${comment}`];
  });
  return insertions
    .toSorted(([a], [b]) => a - b)
    .reduceRight((result, [offset, line]) => result.slice(0, offset) + line + result.slice(offset), text);
}
