// The draft that all views share. Its text is authoritative: forms mutate the parsed data, and each mutation
// is patched into the text.
import { settings, showNotification, strings } from "./page.js";
import { patchDocument } from "./yaml_patch.js";
import { isMap, parseDocument } from "./yaml_tree.js";

const MAX_UNDO_STEPS = 100;

function parseDraft(text) {
  try {
    const document = parseDocument(text);
    const { data } = document;
    const containsOnlyMaps = (items, isExpectedType) =>
      items == null || (isExpectedType(items) && Object.values(items).every(isMap));
    const hasValidStructure =
      isMap(data) &&
      containsOnlyMaps(data.routes, Array.isArray) &&
      containsOnlyMaps(data.models, isMap) &&
      isMap(data.default ?? {});
    return hasValidStructure ? document : { parseError: strings.invalidStructure };
  } catch (error) {
    return { parseError: error.reason ?? error.message, parseErrorLine: error.mark && error.mark.line + 1 };
  }
}

/** Dispatches "change" after every change, preceded by "load" if `data` was replaced, not mutated. */
class Draft extends EventTarget {
  text = settings.source;
  base = settings.base;
  undoStack = [];
  redoStack = [];
  #parsed;
  #lastUndoGroup;

  get #document() {
    return (this.#parsed ??= parseDraft(this.text));
  }

  /** The parsed config, or undefined while `parseError` is set. */
  get data() {
    return this.#document.data;
  }
  get parseError() {
    return this.#document.parseError;
  }
  get parseErrorLine() {
    return this.#document.parseErrorLine;
  }

  /**
   * Replace the text. Consecutive changes with the same `undoGroup`, such as keystrokes in one field, form
   * one undo step.
   */
  replace(text, { undoGroup, base = this.base } = {}) {
    if (this.#commit(text, base, undoGroup)) this.#dispatchChange(true);
  }

  /** Apply `mutate` to the data and patch the result into the text. Return false if the patch failed. */
  edit(mutate, { undoGroup } = {}) {
    mutate(this.data);
    let text;
    try {
      text = patchDocument(this.#document, this.data);
    } catch {
      showNotification(strings.cannotPatch, { persistent: true });
      this.#dispatchChange(true);
      return false;
    }
    if (this.#commit(text, this.base, undoGroup)) this.#dispatchChange(false);
    return true;
  }

  undo() {
    this.#restoreSnapshot(this.undoStack, this.redoStack);
  }
  redo() {
    this.#restoreSnapshot(this.redoStack, this.undoStack);
  }

  #restoreSnapshot(sourceStack, targetStack) {
    if (!sourceStack.length) return;
    targetStack.push({ text: this.text, base: this.base });
    Object.assign(this, sourceStack.pop());
    this.#lastUndoGroup = undefined;
    this.#dispatchChange(true);
  }

  #commit(text, base, undoGroup) {
    if (text === this.text && base === this.base) return false;
    if (!undoGroup || undoGroup !== this.#lastUndoGroup)
      this.undoStack = [...this.undoStack.slice(-MAX_UNDO_STEPS), { text: this.text, base: this.base }];
    Object.assign(this, { text, base, redoStack: [] });
    this.#lastUndoGroup = undoGroup;
    return true;
  }

  #dispatchChange(dataReplaced) {
    if (dataReplaced) {
      this.#parsed = undefined;
      this.dispatchEvent(new Event("load"));
    }
    this.dispatchEvent(new Event("change"));
  }
}

export const draft = new Draft();
