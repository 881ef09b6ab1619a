// A tree of callers or callees as a table. Its expanded branches are part of the page's state.

import { clamp } from "../../common/assets/format.js";
import { createCallColumns, createCostColumns } from "./columns.js";
import { createElement, findEventTarget, setStyle } from "./dom.js";
import { Grid } from "./grid.js";
import { fitName, getFullName, getModuleName } from "./report.js";
import { ROOT } from "./stack_tree.js";
import { FUNCTION_SETTING_PREFIX, getSetting, updateState } from "./state.js";
/** @import { SampleSelection } from "./selection.js" */

const INDENT_WIDTH = 12;
const UNINDENTED_WIDTH = 520;
// The heaviest path is initially expanded to this depth, while it has this fraction of the cost.
const MAX_INITIAL_DEPTH = 12;
const MIN_INITIAL_FRACTION = 1 / 3;

/**
 * Return the functions from the root's child down to `branch`, as in `3.17`.
 * @param {Branch} branch
 */
export function formatBranchPath(branch) {
  const functions = [];
  for (let current = branch; current.parent; current = current.parent) functions.push(current.fn);
  return functions.reverse().join(".");
}

/**
 * Return the branch at `path` under `root`, or its deepest ancestor that exists.
 * @template {{fn: number, children: T[]}} T
 * @param {T} root
 * @param {string} path
 */
export function findBranch(root, path) {
  let branch = root;
  for (const fn of path.match(/\d+/g) ?? []) {
    const child = branch.children.find((candidate) => candidate.fn === Number(fn));
    if (!child) break;
    branch = child;
  }
  return branch;
}

/** @type {(a: Branch, b: Branch) => number} */
const compareBranches = (a, b) =>
  (b.total ?? 0) - (a.total ?? 0) || (b.calls ?? 0) - (a.calls ?? 0) || a.fn - b.fn;

export class TreeGrid {
  /** @type {Set<Branch>} */
  #expanded = new Set();

  /**
   * @param {string} id
   * @param {string} label
   */
  constructor(id, label) {
    this.settingName = `${FUNCTION_SETTING_PREFIX}${id}`;
    /** @param {Branch} branch */
    const selectFunction = ({ fn }) => updateState({ fn: fn === ROOT ? null : fn });
    /** @type {Grid<Branch>} */
    this.grid = new Grid(id, label, {
      role: "treegrid",
      onMove: ({ depth }) => {
        const { scroller } = this.grid;
        const minLeft = (depth + 1) * INDENT_WIDTH + UNINDENTED_WIDTH - scroller.clientWidth;
        scroller.scrollLeft = clamp(scroller.scrollLeft, minLeft, depth * INDENT_WIDTH);
      },
      onActivate: (branch) => this.#toggleBranch(branch),
      onPress: (branch, event) => {
        this.grid.setCursor(branch);
        if (findEventTarget(event, ".select")) selectFunction(branch);
        else if (findEventTarget(event, ".toggle") || !this.#expanded.has(branch))
          this.#toggleBranch(branch);
        return true;
      },
      keys: {
        " ": selectFunction,
        ArrowRight: (branch) =>
          this.#expanded.has(branch) ? this.grid.stepCursor(1) : this.#toggleBranch(branch),
        ArrowLeft: (branch) => {
          if (this.#expanded.has(branch)) this.#toggleBranch(branch);
          else this.grid.moveCursor(branch.parent ?? undefined, { transient: true });
        },
      },
      getRowAttributes: (branch) => ({
        "aria-level": branch.depth + 1,
        "aria-expanded": branch.children.length ? this.#expanded.has(branch) : null,
      }),
    });
  }

  /** @param {Branch} branch */
  #toggleBranch(branch) {
    if (!branch.children.length) return;
    const expanded = new Set(this.#expanded);
    if (!expanded.delete(branch)) expanded.add(branch);
    // The deepest expanded branches imply their ancestors. `-` is a collapsed root.
    const parents = new Set([...expanded].map(({ parent }) => parent));
    const paths = this.grid.rows
      .filter((row) => expanded.has(row) && !parents.has(row))
      .map((row) => `.${formatBranchPath(row)}`);
    const prefix = branch.parent ? `.${formatBranchPath(branch)}.` : ".";
    const keptPaths = expanded.has(branch)
      ? paths
      : paths.filter((path) => !path.startsWith(prefix));
    if (branch.parent && !expanded.has(branch))
      keptPaths.push(`.${formatBranchPath(branch.parent)}`);
    updateState(
      { settings: { [this.settingName]: [...new Set(keptPaths)].join() || "-" } },
      { transient: true },
    );
  }

  /** @param {Branch} root */
  #findExpandedBranches(root) {
    /** @type {Set<Branch>} */
    const expanded = new Set();
    const setting = getSetting(this.settingName);
    if (setting === "-") return expanded;
    if (setting) {
      for (const path of setting.split(",")) {
        /** @type {Branch | null} */
        let branch = findBranch(root, path);
        for (; branch; branch = branch.parent) expanded.add(branch);
      }
      return expanded;
    }
    let branch = root;
    while (branch.children.length && branch.depth < MAX_INITIAL_DEPTH) {
      expanded.add(branch);
      branch = branch.children.toSorted(compareBranches)[0];
      if ((branch.total ?? 0) <= (root.total ?? 0) * MIN_INITIAL_FRACTION) break;
    }
    return expanded;
  }

  /**
   * @param {SampleSelection} selection
   * @param {Branch | null} root
   * @param {string} emptyMessage
   */
  render(selection, root, emptyMessage) {
    this.#expanded = root ? this.#findExpandedBranches(root) : new Set();
    const rows = [];
    const pending = root && (root.total || selection.event.arcs) ? [root] : [];
    let maxDepth = 0;
    for (let branch; (branch = pending.pop());) {
      rows.push(branch);
      maxDepth = Math.max(maxDepth, branch.depth);
      if (!this.#expanded.has(branch)) continue;
      for (const child of branch.children.toSorted(compareBranches).reverse()) pending.push(child);
    }
    /** @type {Column<Branch>} */
    const nameColumn = {
      title: "Function",
      className: "name",
      renderCell: ({ fn, depth }) =>
        setStyle(
          createElement("div", { title: `${getFullName(fn)}\n${getModuleName(fn)}`.trim() }, [
            createElement("span", { class: "toggle" }),
            fitName(fn, 40),
            depth > 0 &&
              createElement("span", { class: "select", title: "Select this function (Space)" }),
          ]),
          { "padding-left": `${6 + depth * INDENT_WIDTH}px` },
        ),
    };
    const options = { maxCost: root?.total ?? 0, prefix: selection.pathPrefix };
    const columns = [
      ...createCostColumns(selection, "total", options),
      ...createCostColumns(selection, "self", options).slice(0, 1),
      ...createCallColumns(selection),
      nameColumn,
    ];
    this.grid.setMinWidth(maxDepth * INDENT_WIDTH + UNINDENTED_WIDTH);
    this.grid.render(columns, rows, emptyMessage);
    if (!this.grid.cursor) this.grid.setCursor(rows[0]);
  }
}
