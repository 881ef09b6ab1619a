// The hot lines of the program, and the source or the instructions of the selected function.

import { formatNumber } from "../../../common/assets/format.js";
import { createCostColumns, createNameColumn, getEmptyMessage } from "../columns.js";
import { createButton, createDiv, createElement } from "../dom.js";
import { Grid } from "../grid.js";
import { computeInstructionCosts, computeLineRows } from "../line_costs.js";
import { fitName, report } from "../report.js";
import { getSetting, state, updateState } from "../state.js";
/** @import { SampleSelection } from "../selection.js" */

/** @typedef {{self: number, total: number, location: string, text: string, file?: number, line?: number}} CodeRow */

const CODE_CONTEXT_LINES = 40;
const CODE_CHARACTER_WIDTH = 7.3;
const CODE_COLUMNS_WIDTH = 400;

/** @type {Column<LineRow>} */
const LOCATION_COLUMN = {
  title: "Line",
  className: "location",
  getSortKey: ({ file, line }) => `${report.files[file]}:${`${line}`.padStart(9)}`,
  renderCell: ({ file, line }) =>
    createElement(
      "div",
      { title: `${report.files[file]}:${line}` },
      createElement("span", { class: "name" }, report.files[file]),
      `:${line}`,
    ),
};

/** @implements {View<SampleSelection>} */
export class SourceView {
  title = "Source";
  hint = "Enter or a double click opens the function's callers and descendants";
  /** @type {{selection: SampleSelection, matches: Uint8Array | null, allRows: LineRow[], rows: LineRow[]} | undefined} */
  #list;
  /** @type {{selection: SampleSelection, key: string, rows: CodeRow[]} | undefined} */
  #code;
  #hasLines = report.frames.line.some(Boolean);
  /** @type {Grid<LineRow>} */
  #lineGrid = new Grid("hot-lines", "Hot lines", {
    onMove: ({ fn, file, line }, options) =>
      updateState({ fn, settings: { "fn.line": `${file}:${line}` } }, options),
    onActivate: ({ fn }) => updateState({ fn, view: "functions" }),
  });
  /** @type {Grid<CodeRow>} */
  #codeGrid = new Grid("function-code", "Code of the selected function");
  #sourceButton = createButton("show-source", "Source", () =>
    updateState({ settings: { asm: "" } }),
  );
  #instructionsButton = createButton("show-instructions", "Instructions", () =>
    updateState({ settings: { asm: "1" } }),
  );
  #caption = createElement("span", { class: "caption" });
  element = createElement("section", {}, [
    createDiv(
      "bar tools",
      this.#caption,
      createDiv("switch", this.#sourceButton, this.#instructionsButton),
    ),
    this.#lineGrid.element,
    this.#codeGrid.element,
  ]);

  isAvailable() {
    return this.#hasLines || report.disassemblies.length > 0;
  }

  /** @type {View<SampleSelection>["render"]} */
  render(selection, matches) {
    if (selection !== this.#list?.selection || matches !== this.#list.matches) {
      const allRows =
        selection === this.#list?.selection ? this.#list.allRows : computeLineRows(selection, null);
      this.#list = {
        selection,
        matches,
        allRows,
        rows: allRows.filter(({ fn }) => !matches || matches[fn]),
      };
    }
    const { rows } = this.#list;
    const grid = this.#lineGrid;
    const columns = [...createCodeCostColumns(selection), LOCATION_COLUMN, createNameColumn(28)];
    grid.setHeading("Hot lines", formatNumber(rows.length));
    grid.render(
      columns,
      rows,
      this.#hasLines ? getEmptyMessage(matches) : "No source lines are known.",
      "-Self",
    );
    const functionRows = rows.filter(({ fn }) => fn === state.fn);
    const selectedRow =
      functionRows.find(({ file, line }) => `${file}:${line}` === getSetting("fn.line")) ??
      functionRows[0];
    grid.setCursor(selectedRow);
    this.#renderCode(selection, selectedRow);
  }

  /**
   * @param {SampleSelection} selection
   * @param {LineRow | undefined} selectedLine
   */
  #renderCode(selection, selectedLine) {
    const { fn } = state;
    const showsInstructions = Boolean(getSetting("asm"));
    const key = `${fn} ${showsInstructions}`;
    if (selection !== this.#code?.selection || key !== this.#code.key) {
      const buildRows = showsInstructions ? buildInstructionRows : buildSourceRows;
      this.#code = { selection, key, rows: fn === null ? [] : buildRows(selection, fn) };
    }
    const { rows } = this.#code;
    this.#sourceButton.ariaPressed = `${!showsInstructions}`;
    this.#instructionsButton.ariaPressed = `${showsInstructions}`;
    this.#caption.textContent = Object.keys(report.sources).length
      ? "A line's total includes the code that it calls or inlines."
      : "This report contains no source code; prof-convert --source embeds it.";
    let emptyMessage = "No lines of this function have cost in the selection.";
    if (fn === null) emptyMessage = "Select a function to see its code.";
    else if (showsInstructions)
      emptyMessage =
        "This report has no instructions for this function; prof-convert --asm embeds those of the heaviest ones.";
    /** @type {Column<CodeRow>[]} */
    const columns = [
      ...createCodeCostColumns(
        selection,
        rows.reduce((max, { total }) => Math.max(max, total), 0),
        { blankZeros: true },
      ),
      {
        title: showsInstructions ? "Address" : "Line",
        className: "number muted",
        renderCell: ({ location }) => createElement("div", { title: location }, location),
      },
      {
        title: showsInstructions ? "Instruction" : "Source",
        className: "code",
        renderCell: ({ text, location }) =>
          createElement("div", { class: location ? null : "file" }, text),
      },
    ];
    const grid = this.#codeGrid;
    grid.setHeading(
      showsInstructions ? "Instructions" : "Source",
      fn === null ? "" : `of ${fitName(fn, 60)}`,
    );
    grid.setMinWidth(
      CODE_COLUMNS_WIDTH +
        CODE_CHARACTER_WIDTH * rows.reduce((max, { text }) => Math.max(max, text.length), 0),
    );
    grid.render(columns, rows, emptyMessage);
    const lineRow = rows.find(
      ({ file, line }) => line && file === selectedLine?.file && line === selectedLine?.line,
    );
    grid.setCursor(lineRow ?? rows.toSorted((a, b) => b.self - a.self || b.total - a.total)[0], 10);
  }
}

/** @param {SampleSelection} selection */
function createCodeCostColumns(selection, maxCost = selection.total, { blankZeros = false } = {}) {
  const columns = [
    ...createCostColumns(selection, "self", { maxCost }),
    ...createCostColumns(selection, "total", { maxCost }).slice(0, 1),
  ];
  if (!blankZeros) return columns;
  return columns.map((column) => ({
    ...column,
    /** @type {typeof column.renderCell} */
    renderCell: (row) => (row.total ? column.renderCell(row) : createElement("div")),
  }));
}

/**
 * Return the lines of `fn` that have cost and, in embedded files, the lines around them. Each
 * file starts with a row for its name.
 * @param {SampleSelection} selection
 * @param {number} fn
 */
function buildSourceRows(selection, fn) {
  const lineRows = computeLineRows(selection, fn);
  /** @type {CodeRow[]} */
  const rows = [];
  for (const file of new Set(lineRows.map((row) => row.file))) {
    const source = report.sources[file] ?? [];
    const costByLine = new Map(
      lineRows.filter((row) => row.file === file).map((row) => [row.line, row]),
    );
    const lines = new Set(costByLine.keys());
    for (const line of costByLine.keys()) {
      const last = Math.min(source.length, line + CODE_CONTEXT_LINES);
      for (let other = Math.max(1, line - CODE_CONTEXT_LINES); other <= last; other++)
        lines.add(other);
    }
    rows.push({ self: 0, total: 0, location: "", text: report.files[file] });
    for (const line of [...lines].sort((a, b) => a - b)) {
      const { self = 0, total = 0 } = costByLine.get(line) ?? {};
      rows.push({ self, total, file, line, location: `${line}`, text: source[line - 1] ?? "" });
    }
  }
  return rows;
}

/**
 * Return the instructions of `fn`, with a row for each change of source line.
 * @param {SampleSelection} selection
 * @param {number} fn
 */
function buildInstructionRows(selection, fn) {
  const disassembly = report.disassemblies.find(({ functions }) => functions.includes(fn));
  if (!disassembly) return [];
  const { self, total } = computeInstructionCosts(selection, disassembly);
  /** @type {CodeRow[]} */
  const rows = [];
  disassembly.rows.forEach(([address, text, sourceLine], index) => {
    if (sourceLine && sourceLine !== disassembly.rows[index - 1]?.[2])
      rows.push({ self: 0, total: 0, location: "", text: sourceLine });
    rows.push({ self: self[index], total: total[index], location: address, text });
  });
  return rows;
}
