// The time off the CPU: which functions waited, for what, and the calls that led there.

import { formatNumber } from "../../../common/assets/format.js";
import { createCostColumns, createNameColumn } from "../columns.js";
import { createElement } from "../dom.js";
import { Grid } from "../grid.js";
import { fitName, getFullName, report } from "../report.js";
import { DROPPED } from "../stack_tree.js";
import { state, updateState } from "../state.js";
import { TreeGrid } from "../tree_grid.js";
/** @import { SampleSelection } from "../selection.js" */

/** @typedef {{fn: number, leaf: number, self: null, total: number, threads: Set<number>, isIdle: boolean}} WaitRow */

/**
 * Sum the waits by reason and by the innermost function with the best rank, as
 * analysis/waits.py does. The waits of idle threads have their own rows.
 * @param {SampleSelection} selection
 */
function computeWaitRows(selection) {
  const { kinds, waitRanks } = report.functions;
  const { fn, parent } = selection.tree;
  const { thread, weight } = selection.event.samples;
  const idleThreads = new Set(selection.event.idleThreads);
  /** @type {Map<string, WaitRow>} */
  const rowByKey = new Map();
  for (let sample = 0; sample < weight.length; sample++) {
    const leaf = selection.getLeaf(sample);
    if (leaf === DROPPED || kinds[fn[leaf]] !== "waiting") continue;
    if (!selection.isInTimeRange(sample) || !selection.isInThreads(sample)) continue;
    let waiter = fn[leaf];
    for (let node = leaf; node > 0; node = parent[node])
      if (waitRanks[fn[node]] > waitRanks[waiter]) waiter = fn[node];
    const isIdle = idleThreads.has(thread[sample]);
    const key = `${waiter} ${fn[leaf]} ${isIdle}`;
    const row = rowByKey.get(key) ?? {
      fn: waiter,
      leaf: fn[leaf],
      self: null,
      total: 0,
      threads: new Set(),
      isIdle,
    };
    rowByKey.set(key, row);
    row.total += weight[sample];
    row.threads.add(thread[sample]);
  }
  return [...rowByKey.values()];
}

/** @type {(row: WaitRow) => string} `[waiting: lock]` gives `lock`. */
const getReason = ({ leaf }) => getFullName(leaf).match(/: (.*)\]$/)?.[1] ?? "other";

/** @implements {View<SampleSelection>} */
export class WaitsView {
  title = "Waits";
  hint = "Select a row to see the callers of its function";
  /** @type {{selection: SampleSelection, waits: WaitRow[], idleWaits: WaitRow[]} | undefined} */
  #tables;
  /** @type {{selection: SampleSelection, root: Branch} | undefined} */
  #callers;
  /** @type {Grid<WaitRow>} */
  #waitGrid = new Grid("wait-list", "Waits", {
    onMove: ({ fn }, options) => updateState({ fn }, options),
  });
  /** @type {Grid<WaitRow>} */
  #idleGrid = new Grid("idle-list", "Idle threads", {
    onMove: ({ fn }, options) => updateState({ fn }, options),
  });
  #callerTree = new TreeGrid("wait-callers", "Callers");
  element = createElement("section", {}, [
    this.#waitGrid.element,
    this.#idleGrid.element,
    this.#callerTree.grid.element,
  ]);

  isAvailable() {
    return report.functions.waitRanks.length > 0;
  }

  /** @type {View<SampleSelection>["render"]} */
  render(selection) {
    if (selection !== this.#tables?.selection) {
      const rows = computeWaitRows(selection).sort((a, b) => b.total - a.total);
      this.#tables = {
        selection,
        waits: rows.filter(({ isIdle }) => !isIdle),
        idleWaits: rows.filter(({ isIdle }) => isIdle),
      };
    }
    const { waits, idleWaits } = this.#tables;
    /** @type {Column<WaitRow>[]} */
    const columns = [
      ...createCostColumns(selection, "total"),
      {
        title: "Reason",
        className: "module",
        getSortKey: getReason,
        renderCell: (row) => createElement("div", {}, getReason(row)),
      },
      {
        title: "Threads",
        className: "number",
        getSortKey: ({ threads }) => threads.size,
        renderCell: ({ threads }) => createElement("div", {}, formatNumber(threads.size)),
      },
      createNameColumn(40),
    ];
    for (const [grid, title, rows, emptyMessage] of /** @type {const} */ ([
      [this.#waitGrid, "Waits", waits, "No thread waited in the selection."],
      [this.#idleGrid, "Idle threads, which never ran", idleWaits, "No thread was idle."],
    ])) {
      grid.setHeading(title, selection.formatCost(rows.reduce((sum, { total }) => sum + total, 0)));
      grid.render(columns, rows, emptyMessage, "-Total");
      if (grid.cursor?.fn !== state.fn) grid.setCursor(rows.find(({ fn }) => fn === state.fn));
    }

    const fn = state.fn ?? waits.at(0)?.fn;
    if (selection !== this.#callers?.selection || fn !== this.#callers.root.fn) {
      this.#callers =
        fn === undefined ? undefined : { selection, root: selection.callGraph.buildCallerTree(fn) };
    }
    this.#callerTree.grid.setHeading(
      "Callers",
      fn === undefined ? "" : `of ${fitName(fn, 60)}, running or waiting`,
    );
    this.#callerTree.render(selection, this.#callers?.root ?? null, "");
  }
}
