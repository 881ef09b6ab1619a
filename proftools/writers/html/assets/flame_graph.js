// A zoomable flame graph of a tree of branches. Its zoom is part of the page's state.

import { formatNumber } from "../../common/assets/format.js";
import { BoxCanvas } from "./box_canvas.js";
import { bindKeys, createElement, createMutedText, setStyle } from "./dom.js";
import { getAbbreviations, getColor } from "./report.js";
import { ROOT } from "./stack_tree.js";
import { getSetting, updateState } from "./state.js";
import { findBranch, formatBranchPath } from "./tree_grid.js";
/** @import { Box } from "./box_canvas.js" */
/** @import { StackBranch } from "./weighted_tree.js" */

const MIN_BOX_WIDTH = 1;
// With at most this many members, zooming into a group always makes some of them visible.
const MAX_GROUP_SIZE = 300;

/**
 * For a group, `branch` is the parent of its members, and `range` their indices among its children.
 * @typedef {Box & {branch: StackBranch, weight: number, range?: Interval}} FlameBox
 */

/**
 * @typedef {object} FlameSource
 * @property {StackBranch} root
 * @property {boolean} [sortsByCost] Whether siblings are ordered by cost instead of by name.
 * @property {Uint8Array | null} matches
 * @property {Uint8Array | null} matchingNodes The nodes that are or lead to a match.
 * @property {(branch: StackBranch) => string} [getColor]
 */

export class FlameGraph {
  /** @type {FlameSource | undefined} */
  #source;
  /** @type {StackBranch | undefined} */
  zoomedBranch;

  /**
   * @param {object} options
   * @param {string} options.label
   * @param {string} options.settingName The setting that stores the zoom, as `PATH` or `PATH~0~9`.
   * @param {boolean} [options.growsUpward]
   * @param {boolean} [options.selectsOnZoom]
   * @param {(box: FlameBox | undefined) => void} options.onHover
   */
  constructor({ label, settingName, growsUpward, selectsOnZoom, onHover }) {
    this.settingName = settingName;
    /** @param {FlameBox} box */
    const getFunctionChange = ({ fn }) => (fn === null ? {} : { fn: fn === ROOT ? null : fn });
    /** @type {BoxCanvas<FlameBox>} */
    this.canvas = new BoxCanvas({
      label: `${label}. Arrow keys move, Enter zooms, Space selects, Escape resets.`,
      growsUpward,
      onHover,
      onResize: () => this.#source && this.render(this.#source),
      onSelect: (box) => updateState(getFunctionChange(box)),
      onActivate: (box) => {
        const settings = {
          [settingName]: [formatBranchPath(box.branch), ...(box.range ?? [])].join("~"),
        };
        updateState({ settings, ...(selectsOnZoom && getFunctionChange(box)) });
      },
    });
    this.element = this.canvas.element;
    bindKeys(this.element, { Escape: () => this.resetZoom() });
  }

  resetZoom() {
    updateState({ settings: { [this.settingName]: "" } });
  }

  /** @param {FlameSource} source */
  render(source) {
    this.#source = source;
    const [path, ...range] = getSetting(this.settingName).split("~");
    const previousBranch = this.zoomedBranch;
    const zoomedBranch = (this.zoomedBranch = findBranch(source.root, path));
    this.canvas.render(this.#layOutRows(source, zoomedBranch, range.map(Number)), source.matches);
    if (zoomedBranch !== previousBranch) this.canvas.scrollToDepth(zoomedBranch.depth);
  }

  /**
   * @param {FlameSource} source
   * @param {StackBranch} zoomedBranch
   * @param {number[]} zoomedRange The range of children that fills the width, or empty for all.
   */
  #layOutRows(source, zoomedBranch, zoomedRange) {
    /** @type {FlameBox[][]} */
    const rows = [];
    const fullWidth = this.canvas.width;
    if (fullWidth <= 0 || !zoomedBranch.total) return rows;
    /** @type {(branch: StackBranch, x: number, width: number) => FlameBox} */
    const createBox = (branch, x, width) => ({
      branch,
      x,
      width,
      weight: branch.total,
      fn: branch.fn,
      depth: branch.depth,
      labels: getAbbreviations(branch.fn),
      color: source.getColor?.(branch) ?? getColor(branch.fn),
      isDimmed: branch.depth < zoomedBranch.depth,
    });
    /** @param {StackBranch} branch */
    const getChildren = ({ children }) =>
      source.sortsByCost ? children.toSorted((a, b) => b.total - a.total) : children;
    /** @type {(branches: StackBranch[]) => number} */
    const sumTotals = (branches) => branches.reduce((sum, { total }) => sum + total, 0);

    /** @type {StackBranch | null} */
    let ancestor = zoomedBranch;
    for (; ancestor; ancestor = ancestor.parent)
      rows[ancestor.depth] = [createBox(ancestor, 0, fullWidth)];
    const hasRange =
      zoomedRange.length === 2 && zoomedBranch.children.slice(...zoomedRange).length > 0;

    for (let depth = zoomedBranch.depth; rows[depth]; depth++) {
      for (const parent of rows[depth]) {
        if (parent.range) continue;
        const isClipped = hasRange && depth === zoomedBranch.depth;
        const firstIndex = isClipped ? zoomedRange[0] : 0;
        const children = getChildren(parent.branch).slice(...(isClipped ? zoomedRange : []));
        // Through recursion, the callers of a function may sum to more than its total.
        const scale = parent.width / Math.max(isClipped ? 0 : parent.weight, sumTotals(children));
        let { x } = parent;
        /** @type {(FlameBox & {range: Interval, matchOffsets: number[]}) | null} */
        let group = null;
        for (const [offset, child] of children.entries()) {
          const width = child.total * scale;
          const row = (rows[depth + 1] ??= []);
          if (width >= MIN_BOX_WIDTH) {
            row.push(createBox(child, x, width));
            group = null;
          } else {
            // Narrow siblings become one gray box, because a gap would look like self cost.
            const index = firstIndex + offset;
            if (!group || index - group.range[0] >= MAX_GROUP_SIZE) {
              const { branch } = parent;
              group = {
                branch,
                x,
                width: 0,
                weight: 0,
                fn: null,
                depth: depth + 1,
                labels: [],
                range: [index, index],
                matchOffsets: [],
              };
              row.push(group);
            }
            group.width += width;
            group.weight += child.total;
            group.range[1] = index + 1;
            group.labels = [`${group.range[1] - group.range[0]} narrower`];
            const { matchingNodes } = source;
            if (matchingNodes && child.nodes.some((node) => matchingNodes[node]))
              group.matchOffsets.push(x);
          }
          x += width;
        }
      }
    }
    return rows;
  }
}

/** @type {(range: Interval) => string} */
export const describeGroup = ([start, end]) =>
  `${formatNumber(end - start)} narrower (click to zoom)`;

/** @param {[label: string, color: string][]} entries */
export function createColorLegend(entries) {
  const items = entries.flatMap(([label, color]) => [
    setStyle(createElement("span", { class: "swatch" }), { background: color }),
    createMutedText(label),
  ]);
  return createElement("span", { class: "legend" }, items);
}
