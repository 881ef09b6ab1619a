// Callers and callees in a profile without stacks, by the rules of analysis/tables/tree_nodes.py.

import { ROOT } from "./stack_tree.js";

// An arc's call count applies only to a branch that represents all of its function's cost.
const MIN_COMPLETE_FRACTION = 0.9999;

/** @type {(value: number | undefined) => number | null} */
export const convertUnknownToNull = (value) =>
  value === undefined || Number.isNaN(value) ? null : value;

/** @implements {Branch} */
class ArcBranch {
  /** @type {Branch[] | null} */
  #children = null;

  /**
   * @param {CostRow} costs
   * @param {Branch | null} parent
   * @param {(branch: ArcBranch) => Branch[]} expand
   */
  constructor(costs, parent, expand) {
    this.fn = costs.fn;
    this.self = costs.self;
    this.total = costs.total;
    this.calls = costs.calls ?? null;
    this.recursiveCalls = costs.recursiveCalls ?? null;
    this.parent = parent;
    this.depth = parent ? parent.depth + 1 : 0;
    this.expand = expand;
  }

  /** @returns {Branch[]} An arc that closes a cycle has no cost, and is not followed. */
  get children() {
    return (this.#children ??= this.total === null ? [] : this.expand(this));
  }
}

export class ArcGraph {
  /**
   * @param {ArcTable} arcs
   * @param {FunctionCosts} costs
   * @param {CostRow[]} functionRows
   */
  constructor(arcs, costs, functionRows) {
    this.arcs = arcs;
    this.costs = costs;
    this.functionRows = functionRows;
  }

  /** @param {number} fn */
  buildCallerTree(fn) {
    return this.#buildRoot(fn, null, "callers");
  }

  /** @param {number} fn A function, or ROOT for all functions without a caller. */
  buildCalleeTree(fn) {
    if (fn !== ROOT) return this.#buildRoot(fn, null, "callees");
    const { callee, cost } = this.arcs;
    const calledFunctions = new Set(callee.filter((_, arc) => !Number.isNaN(cost[arc])));
    const rows = this.functionRows.filter((row) => !calledFunctions.has(row.fn));
    const total = rows.reduce((sum, row) => sum + (row.total ?? 0), 0);
    return new ArcBranch({ fn, self: 0, total }, null, (root) =>
      rows.map((row) => this.#buildRoot(row.fn, root, "callees")),
    );
  }

  /**
   * @param {number} rootFunction
   * @param {Branch | null} parent
   * @param {"callers" | "callees"} direction
   */
  #buildRoot(rootFunction, parent, direction) {
    const { arcs, costs } = this;
    const isUpward = direction === "callers";
    const [sources, targets] = isUpward ? [arcs.callee, arcs.caller] : [arcs.caller, arcs.callee];

    /**
     * A branch with a `fraction` of its function's total has that fraction of each arc.
     * @type {(fraction: number) => (branch: ArcBranch) => Branch[]}
     */
    const createExpander = (fraction) => (branch) => {
      const children = [];
      for (
        let arc = sources.indexOf(branch.fn);
        arc >= 0;
        arc = sources.indexOf(branch.fn, arc + 1)
      ) {
        const fn = targets[arc];
        const total = fn === branch.fn ? null : convertUnknownToNull(arcs.cost[arc] * fraction);
        const measured = isUpward ? rootFunction : fn;
        const self = total && (total * costs.self[measured]) / (costs.total[measured] || 1);
        const hasCalls = fraction > MIN_COMPLETE_FRACTION && (!isUpward || branch.depth === 0);
        const calls = hasCalls ? convertUnknownToNull(arcs.calls[arc]) : null;
        const callFraction = (arcs.calls[arc] || 1) / (costs.calls?.[arcs.callee[arc]] || 1);
        const childFraction = costs.total[fn]
          ? Math.min(1, (total ?? 0) / costs.total[fn])
          : fraction * Math.min(1, callFraction);
        children.push(
          new ArcBranch({ fn, self, total, calls }, branch, createExpander(childFraction)),
        );
      }
      return children;
    };
    const row = this.functionRows.find(({ fn }) => fn === rootFunction);
    return new ArcBranch(row ?? { fn: rootFunction, self: 0, total: 0 }, parent, createExpander(1));
  }
}
