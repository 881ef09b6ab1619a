// The entry point of a comparison: its table, flame graph and call graph, linked by selection.

import { formatNumber, formatPercent } from "../../common/assets/format.js";
import { findMatchingPaths } from "../../flamegraph/assets/path_search.js";
import { MODULE_COLUMN, createNameColumn, createNameLabel } from "./columns.js";
import {
  createButton,
  createDiv,
  createElement,
  createMutedText,
  getElement,
  setChildren,
} from "./dom.js";
import { FlameGraph, createColorLegend, describeGroup } from "./flame_graph.js";
import { GRAPH_HINT, GraphCanvas } from "./graph_canvas.js";
import { Grid } from "./grid.js";
import { getModuleName, report } from "./report.js";
import { Shell } from "./shell.js";
import { ROOT } from "./stack_tree.js";
import { getSetting, state, updateState } from "./state.js";
import { StackBranch } from "./weighted_tree.js";

/** @implements {View<Comparison>} */
class ChangesView {
  title = "Changes";
  hint = "Enter or a double click shows the function in the flame graph";
  /** @type {{matches: Uint8Array | null, rows: ComparisonRow[]} | undefined} */
  #list;
  #verdict = createElement("div", { id: "verdict" });
  /** @type {Grid<ComparisonRow>} */
  #grid = new Grid("change-list", "Changes by function", {
    onMove: ({ fn }, options) => updateState({ fn }, options),
    onActivate: () => updateState({ view: "flame" }),
  });
  element = createElement("section", {}, this.#verdict, this.#grid.element);

  /** @type {View<Comparison>["render"]} */
  render({ outcome, verdict: [headline, ...sentences], notes, columns, rows: allRows }, matches) {
    setChildren(this.#verdict, [
      createElement("h2", { class: outcome === "regression" ? "increase" : null }, headline),
      ...sentences.map((sentence) => createElement("p", { class: "muted" }, sentence)),
      ...notes.map((note) => createElement("p", { class: "notice" }, note)),
    ]);
    if (!this.#list || matches !== this.#list.matches) {
      this.#list = { matches, rows: allRows.filter(({ fn }) => !matches || matches[fn]) };
    }
    const { rows } = this.#list;
    /** @type {(Column<ComparisonRow> | false)[]} */
    const changeColumns = columns.map(
      ({ title, width }, index) =>
        width > 0 && {
          title,
          width,
          className: "number",
          getSortKey: ({ cells }) => cells[index][1],
          renderCell: ({ cells }) =>
            createElement(
              "div",
              { class: cells[index][2], title: cells[index][0] },
              cells[index][0],
            ),
        },
    );
    const columnsWidth = columns.reduce((sum, { width }) => sum + width, 0);
    this.#grid.setHeading("Functions", `${formatNumber(rows.length)}, the largest changes first`);
    this.#grid.setMinWidth(columnsWidth + 280);
    const nameColumn = createNameColumn(Math.max(24, (innerWidth - columnsWidth - 150) / 6.5));
    this.#grid.render(
      [nameColumn, MODULE_COLUMN, ...changeColumns],
      rows,
      "No function matches the search.",
      "rank",
    );
    this.#grid.setCursor(rows.find(({ fn }) => fn === state.fn));
  }
}

/**
 * Return the root of the rectangles of `flame`. Each branch has its rectangle as its only node.
 * @param {Comparison["flame"]} flame
 */
function buildRectangleTree({ fn, depth, start, weight }) {
  /** @type {number[][]} */
  const childrenByRectangle = Array.from(fn, () => []);
  // Rectangles are ordered by depth and then from left to right, and so are their parents.
  for (let child = 1, parent = 0; child < fn.length; child++) {
    const middle = start[child] + weight[child] / 2;
    while (depth[parent] < depth[child] - 1 || start[parent] + weight[parent] < middle) parent++;
    childrenByRectangle[parent].push(child);
  }
  const root = new StackBranch(ROOT, null, ({ nodes }, getChild) => {
    for (const rectangle of nodes.flatMap((node) => childrenByRectangle[node])) {
      const child = getChild(fn[rectangle]);
      child.nodes.push(rectangle);
      child.total += weight[rectangle];
    }
  });
  return Object.assign(root, { nodes: [0], total: weight[0] });
}

/** @implements {View<Comparison>} */
class DifferentialFlameView {
  title = "Flame graph";
  hint = "A frame is as wide as the larger of its two costs · Click or Enter zooms · Esc resets";
  #statusLine = createElement("p", { id: "flame-status", class: "status", role: "status" });
  #matchedLabel = createElement("span", { id: "matched", role: "status" });
  #resetButton = createButton("reset-zoom", "Reset zoom", () => this.#flameGraph.resetZoom());
  #flameGraph;
  #root;

  /** @param {Comparison["flame"]} flame */
  constructor(flame) {
    this.#root = buildRectangleTree(flame);
    this.#flameGraph = new FlameGraph({
      label: "Differential flame graph",
      settingName: "zoom",
      selectsOnZoom: true,
      onHover: (box) => {
        const { fn, nodes } = box?.branch ?? this.#flameGraph.zoomedBranch ?? this.#root;
        const description = createElement("span", {}, flame.descriptions[nodes[0]]);
        setChildren(
          this.#statusLine,
          box?.range ? describeGroup(box.range) : [createNameLabel(fn), description],
        );
      },
    });
    const toolbar = createDiv(
      "bar tools",
      this.#resetButton,
      this.#matchedLabel,
      createColorLegend([...flame.legend, ["selected", "var(--text)"]]),
    );
    this.element = createElement(
      "section",
      {},
      toolbar,
      this.#flameGraph.element,
      this.#statusLine,
    );
  }

  /** @type {View<Comparison>["render"]} */
  render({ flame }, matches) {
    this.#resetButton.disabled = !getSetting("zoom");
    this.#matchedLabel.textContent = "";
    let matchingNodes = null;
    if (matches) {
      const { sums } = findMatchingPaths(
        flame.paths,
        Uint8Array.from(flame.functionByLabel, (fn) => matches[fn]),
      );
      const [before, after] = flame.totals.map((total, side) =>
        formatPercent(sums[side + 1], total),
      );
      this.#matchedLabel.textContent = `Matched: ${before} before, ${after} after`;
      matchingNodes = Uint8Array.from(flame.fn, (fn) => matches[fn]);
    }
    this.#flameGraph.render({
      root: this.#root,
      matches,
      matchingNodes,
      getColor: ({ nodes }) => flame.colors[nodes[0]],
    });
  }
}

/** @implements {View<Comparison>} */
class DifferentialGraphView {
  title = "Call graph";
  hint = `Red grew, blue shrank · ${GRAPH_HINT}`;
  #canvas = new GraphCanvas("changes");
  element = this.#canvas.element;

  /** @type {View<Comparison>["render"]} */
  render({ graph }, matches) {
    this.#canvas.render(graph, matches);
  }
}

/** @param {Comparison} comparison */
function renderSelectedChange({ rows }) {
  const { fn } = state;
  const summary = createElement("span", {}, rows.find((row) => row.fn === fn)?.summary);
  setChildren(
    getElement("#selected"),
    fn === null
      ? createMutedText("No function selected")
      : [createNameLabel(fn), createMutedText(getModuleName(fn)), summary],
  );
}

const { comparison } = report;
if (comparison) {
  document.body.classList.add("comparison");
  new Shell({
    views: {
      changes: new ChangesView(),
      flame: new DifferentialFlameView(comparison.flame),
      graph: new DifferentialGraphView(),
    },
    getModel: () => comparison,
    renderControls: renderSelectedChange,
    rankFunctions: ({ rows }) => rows.map(({ fn }) => fn),
  }).start();
}
