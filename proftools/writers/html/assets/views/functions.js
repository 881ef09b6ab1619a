// Three linked tables: all functions, and the callers and the callees of the selected one.

import { formatNumber } from "../../../common/assets/format.js";
import {
  MODULE_COLUMN,
  createCallColumns,
  createCostColumns,
  createNameColumn,
  getEmptyMessage,
} from "../columns.js";
import { createElement } from "../dom.js";
import { Grid } from "../grid.js";
import { fitName } from "../report.js";
import { ROOT } from "../stack_tree.js";
import { state, updateState } from "../state.js";
import { TreeGrid } from "../tree_grid.js";
/** @import { SampleSelection } from "../selection.js" */

const NOT_SAMPLED_MESSAGE = "This function has no samples in the selection.";

/** @implements {View<SampleSelection>} */
export class FunctionsView {
  title = "Functions";
  hint = "In a tree, a click or Enter expands a branch, and Space selects its function";
  /** @type {{selection: SampleSelection, matches: Uint8Array | null, rows: CostRow[]} | undefined} */
  #list;
  /** @type {{selection: SampleSelection, fn: number | null, callers: Branch | null, callees: Branch} | undefined} */
  #trees;
  #callerTree = new TreeGrid("callers", "Callers");
  #calleeTree = new TreeGrid("descendants", "Descendants");
  /** @type {Grid<CostRow>} */
  #functionGrid = new Grid("function-list", "Functions", {
    onMove: ({ fn }, options) => updateState({ fn }, options),
    onActivate: () => this.#callerTree.grid.scroller.focus(),
  });
  element = createElement("section", {}, [
    this.#functionGrid.element,
    this.#callerTree.grid.element,
    this.#calleeTree.grid.element,
  ]);

  /** @type {View<SampleSelection>["render"]} */
  render(selection, matches) {
    if (selection !== this.#list?.selection || matches !== this.#list.matches) {
      this.#list = {
        selection,
        matches,
        rows: selection.functionRows.filter(({ fn }) => !matches || matches[fn]),
      };
    }
    const { rows } = this.#list;
    const functionCount = formatNumber(selection.functionRows.length);
    const grid = this.#functionGrid;
    grid.setHeading(
      "Functions",
      matches ? `${formatNumber(rows.length)} of ${functionCount}` : functionCount,
    );
    const columns = [
      ...createCostColumns(selection, "self"),
      ...createCostColumns(selection, "total"),
      ...createCallColumns(selection),
      createNameColumn((innerWidth * 0.56 - 440) / 6.5),
      MODULE_COLUMN,
    ];
    grid.render(
      columns,
      rows,
      getEmptyMessage(matches),
      selection.event.hasOnlyCalls ? "-Calls" : "-Self",
    );
    grid.setCursor(rows.find(({ fn }) => fn === state.fn));
    this.#renderTrees(selection, state.fn);
  }

  /**
   * @param {SampleSelection} selection
   * @param {number | null} fn
   */
  #renderTrees(selection, fn) {
    if (selection !== this.#trees?.selection || fn !== this.#trees.fn) {
      const { callGraph } = selection;
      const callers = fn === null ? null : callGraph.buildCallerTree(fn);
      this.#trees = { selection, fn, callers, callees: callGraph.buildCalleeTree(fn ?? ROOT) };
    }
    const { callers, callees } = this.#trees;
    const subtitle = fn === null ? "" : `of ${fitName(fn, 40)}`;
    const callerSum = callers?.children.reduce((sum, { total }) => sum + (total ?? 0), 0) ?? 0;
    const hasOverlap = !selection.event.arcs && callerSum > (callers?.total ?? 0) * (1 + 1e-9);
    this.#callerTree.grid.setHeading(
      "Callers",
      hasOverlap ? `${subtitle} (overlapping, through recursion)` : subtitle,
    );
    this.#callerTree.render(
      selection,
      callers,
      callers ? NOT_SAMPLED_MESSAGE : "Select a function to see its callers.",
    );
    this.#calleeTree.grid.setHeading("Descendants", subtitle || "of all roots");
    this.#calleeTree.render(selection, callees, NOT_SAMPLED_MESSAGE);
  }
}
