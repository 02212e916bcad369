// The code view: the draft's text, with inline errors and lint findings.
import { getCompletions } from "./completion.js";
import { draft } from "./draft.js";
import { createElement, getElement, strings } from "./page.js";
import { validation } from "./validation.js";

const MAX_LINE_WIDGETS = 200;
const UNDO_GROUP_TIMEOUT_MS = 1500;

function getHints() {
  const hints = getCompletions(editor);
  if (hints)
    CodeMirror.on(hints, "shown", () => {
      document.querySelector(".CodeMirror-hints").ariaLabel = strings.suggestions;
    });
  return hints;
}

const showCompletions = () =>
  editor.showHint({ hint: getHints, completeSingle: false, container: getElement("code-view") });

// The draft has the only undo history. In a second one, the draft's undo would be a change to undo.
Object.assign(CodeMirror.commands, { undo: () => draft.undo(), redo: () => draft.redo() });

const editor = CodeMirror(getElement("code-view"), {
  value: draft.text,
  mode: "yaml",
  theme: "gearplane",
  lineNumbers: true,
  undoDepth: 0,
  screenReaderLabel: strings.code,
  extraKeys: { Tab: false, "Shift-Tab": false, "Ctrl-Space": showCompletions },
});
editor.getScrollerElement().tabIndex = 0;
let lineWidgets = [];
let undoGroup = { lastChangeAt: 0 };

editor.on("changes", (_, [change]) => {
  if (change.origin === "draft") return;
  if (Date.now() - undoGroup.lastChangeAt > UNDO_GROUP_TIMEOUT_MS) undoGroup = {};
  undoGroup.lastChangeAt = Date.now();
  draft.replace(editor.getValue(), { undoGroup });
});
editor.on("inputRead", (_, change) => {
  if (change.origin === "+input" && /[\p{L}_]$/u.test(change.text.at(-1)) && !editor.state.completionActive)
    showCompletions();
});

/** Replace only the range that differs, to preserve the cursor and the scroll position. */
function syncFromDraft() {
  const [editorText, { text }] = [editor.getValue(), draft];
  if (editorText === text) return;
  let [start, suffixLength] = [0, 0];
  while (start < editorText.length && editorText[start] === text[start]) start++;
  while (
    suffixLength < Math.min(editorText.length, text.length) - start &&
    editorText.at(-1 - suffixLength) === text.at(-1 - suffixLength)
  )
    suffixLength++;
  editor.replaceRange(
    text.slice(start, text.length - suffixLength),
    editor.posFromIndex(start),
    editor.posFromIndex(editorText.length - suffixLength),
    "draft",
  );
}

function renderInlineDiagnostics() {
  for (const widget of lineWidgets) {
    editor.removeLineClass(widget.line, "background");
    widget.clear();
  }
  const diagnostics = validation.text === draft.text ? validation.remarks : [];
  lineWidgets = diagnostics
    .filter((diagnostic) => diagnostic.line)
    .slice(0, MAX_LINE_WIDGETS)
    .map(({ level, line, place: fieldPath, message }) => {
      const index = Math.min(line, editor.lineCount()) - 1;
      if (level === "error") editor.addLineClass(index, "background", "error-line");
      const text = level === "error" && fieldPath ? `${fieldPath}: ${message}` : message;
      return editor.addLineWidget(
        index,
        createElement(
          `div.inline-diagnostic.${level}`,
          {},
          createElement("b", {}, strings.levels[level]),
          " ",
          text,
        ),
      );
    });
}

export const codeView = {
  show() {
    editor.refresh();
    syncFromDraft();
    this.handleValidation();
  },
  handleChange: syncFromDraft,
  handleValidation: () => editor.operation(renderInlineDiagnostics),
  goToLine(line) {
    editor.focus();
    editor.setCursor(line - 1, 0);
    editor.scrollIntoView(null, 120);
  },
};
