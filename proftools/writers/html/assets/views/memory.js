// The heap size, the events that are measured in bytes, and the calls that allocated them.

import { formatNumber } from "../../../common/assets/format.js";
import { createCostColumns, createNameColumn, getEmptyMessage } from "../columns.js";
import { createDiv, createElement, createMutedText, createSvgElement } from "../dom.js";
import { Grid } from "../grid.js";
import { fitName, report } from "../report.js";
import { state, updateState } from "../state.js";
import { TreeGrid } from "../tree_grid.js";
/** @import { SampleSelection } from "../selection.js" */

const MEMORY_EVENTS = [...report.events.keys()].filter(
  (index) => report.events[index].unit === "bytes",
);

/** @implements {View<SampleSelection>} */
export class MemoryView {
  title = "Memory";
  hint = "Each value includes the function's callees · The Event menu chooses the tree's event";
  /** @type {{selection: SampleSelection, matches: Uint8Array | null, selections: SampleSelection[], rows: {fn: number}[]} | undefined} */
  #list;
  /** @type {{selection: SampleSelection, root: Branch} | undefined} */
  #callees;
  /** @type {Grid<{fn: number}>} */
  #functionGrid = new Grid("memory-functions", "Memory by function", {
    onMove: ({ fn }, options) => updateState({ fn }, options),
  });
  #calleeTree = new TreeGrid("memory-callees", "Allocations under the selected function");
  element = createElement("section", {}, [
    createHeapChart(),
    this.#functionGrid.element,
    this.#calleeTree.grid.element,
  ]);

  isAvailable() {
    return MEMORY_EVENTS.length > (report.heapSize ? 0 : 1);
  }

  /** @type {View<SampleSelection>["render"]} */
  render(selection, matches) {
    if (selection !== this.#list?.selection || matches !== this.#list.matches) {
      const selections =
        selection === this.#list?.selection
          ? this.#list.selections
          : MEMORY_EVENTS.map((event) => selection.derive({ event }));
      const functions = new Set(
        selections.flatMap(({ functionRows }) => functionRows.map(({ fn }) => fn)),
      );
      const rows = [...functions].filter((fn) => !matches || matches[fn]).map((fn) => ({ fn }));
      this.#list = { selection, matches, selections, rows };
    }
    const { selections, rows } = this.#list;
    const activeSelection = selections[MEMORY_EVENTS.indexOf(state.event)] ?? selections[0];
    const grid = this.#functionGrid;
    const totals = selections.map(
      (member) => `${member.event.name} ${member.formatWeight(member.total)}`,
    );
    grid.setHeading(`${formatNumber(rows.length)} functions`, totals.join(" · "));
    const columns = [...selections.map(createMemoryColumn), createNameColumn(40)];
    grid.render(columns, rows, getEmptyMessage(matches), `-${activeSelection.event.name}`);
    grid.setCursor(rows.find(({ fn }) => fn === state.fn));

    const fn = state.fn ?? -1;
    if (activeSelection !== this.#callees?.selection || fn !== this.#callees.root.fn) {
      this.#callees = {
        selection: activeSelection,
        root: activeSelection.callGraph.buildCalleeTree(fn),
      };
    }
    this.#calleeTree.grid.setHeading(
      "Descendants",
      `of ${fitName(fn, 40)}, by ${activeSelection.event.name}`,
    );
    this.#calleeTree.render(
      activeSelection,
      this.#callees.root,
      "This function has no bytes in this event.",
    );
  }
}

/**
 * @param {SampleSelection} selection
 * @returns {Column<{fn: number}>}
 */
function createMemoryColumn(selection) {
  const { total } = selection.costs;
  const [percentColumn] = createCostColumns(selection, "total");
  return {
    title: selection.event.name,
    className: "number wide",
    getSortKey: ({ fn }) => total[fn] || 0,
    renderCell: ({ fn }) => {
      const cell = percentColumn.renderCell({ self: null, total: total[fn] || 0 });
      return Object.assign(cell, {
        title: cell.textContent,
        textContent: selection.formatWeight(total[fn] || 0),
      });
    },
  };
}

function createHeapChart() {
  if (!report.heapSize) return createDiv("heap");
  const { times, sizes, caption } = report.heapSize;
  const [duration, maxSize] = [times[times.length - 1] || 1, Math.max(...sizes) || 1];
  const points = [...sizes].map(
    (size, index) => `L${times[index] / duration} ${1 - size / maxSize}`,
  );
  const attributes = { class: "plot", viewBox: "0 0 1 1", preserveAspectRatio: "none" };
  return createDiv("heap tall", [
    createElement("h2", {}, "Heap size of the entire run ", createMutedText(caption)),
    createSvgElement(
      "svg",
      attributes,
      createSvgElement("path", { class: "cost", d: `M0 1${points.join("")}V1Z` }),
    ),
  ]);
}
