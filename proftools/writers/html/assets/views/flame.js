// The flame graph of all stacks, and the two flame graphs around the selected function.

import { NO_SAMPLES_MESSAGE, createNameLabel } from "../columns.js";
import { createButton, createDiv, createElement, createMutedText, setChildren } from "../dom.js";
import { FlameGraph, createColorLegend, describeGroup } from "../flame_graph.js";
import { getModuleName, report } from "../report.js";
import { ROOT } from "../stack_tree.js";
import { FUNCTION_SETTING_PREFIX, getSetting, state, updateState } from "../state.js";
/** @import { FlameBox } from "../flame_graph.js" */
/** @import { SampleSelection } from "../selection.js" */
/** @import { StackBranch } from "../weighted_tree.js" */

/**
 * Return the status line for `box`, or for `branch` if there is none.
 * @param {SampleSelection} selection
 * @param {FlameBox | undefined} box
 * @param {StackBranch} branch
 */
function describeBox(selection, box, branch) {
  /** @param {number} weight */
  const formatCost = (weight) => selection.pathPrefix + selection.formatCost(weight);
  if (box?.range)
    return [createElement("span", {}, describeGroup(box.range)), formatCost(box.weight)];
  const { fn, total, self } = box?.branch ?? branch;
  if (!total) return [NO_SAMPLES_MESSAGE];
  const costs = self ? `${formatCost(total)}, self ${formatCost(self)}` : formatCost(total);
  return [
    createNameLabel(fn),
    createMutedText(getModuleName(fn)),
    createElement("span", {}, costs),
  ];
}

/** @implements {View<SampleSelection>} */
export class FlameView {
  title = "Flame graph";
  hint = "Click or Enter zooms · Arrow keys move · Space selects · Esc resets";
  /** @type {{selection: SampleSelection, isInverted: boolean, root: StackBranch} | undefined} */
  #current;
  #statusLine = createElement("p", { id: "flame-status", class: "status", role: "status" });
  #matchedLabel = createElement("span", { id: "matched", role: "status" });
  #flameGraph = new FlameGraph({
    label: "Flame graph",
    settingName: "zoom",
    selectsOnZoom: true,
    onHover: (box) => this.#renderStatus(box),
  });
  #topDownButton = createButton(
    "top-down",
    "Top-down",
    () => updateState({ settings: { inverted: "", zoom: "" } }),
    "Roots first, with their callees below",
  );
  #bottomUpButton = createButton(
    "bottom-up",
    "Bottom-up",
    () => updateState({ settings: { inverted: "1", zoom: "" } }),
    "Self costs first, with their callers below",
  );
  #resetButton = createButton("reset-zoom", "Reset zoom", () => this.#flameGraph.resetZoom());
  element = createElement("section", {}, [
    createDiv("bar tools", [
      createDiv("switch", this.#topDownButton, this.#bottomUpButton),
      this.#resetButton,
      this.#matchedLabel,
      createColorLegend([...report.colorLegend, ["selected", "var(--text)"]]),
    ]),
    this.#flameGraph.element,
    this.#statusLine,
  ]);

  /** @param {FlameBox | undefined} box */
  #renderStatus(box) {
    const { zoomedBranch } = this.#flameGraph;
    if (this.#current && zoomedBranch)
      setChildren(this.#statusLine, describeBox(this.#current.selection, box, zoomedBranch));
  }

  /** @type {View<SampleSelection>["render"]} */
  render(selection, matches) {
    const { weightedTree } = selection;
    const isInverted = Boolean(getSetting("inverted"));
    if (selection !== this.#current?.selection || isInverted !== this.#current.isInverted) {
      const root = isInverted
        ? weightedTree.buildInvertedTree()
        : weightedTree.buildCalleeTree(ROOT);
      this.#current = { selection, isInverted, root };
    }
    this.#topDownButton.ariaPressed = `${!isInverted}`;
    this.#bottomUpButton.ariaPressed = `${isInverted}`;
    this.#resetButton.disabled = !getSetting("zoom");
    this.#matchedLabel.textContent = matches
      ? `Matched: ${selection.pathPrefix}${selection.formatCost(weightedTree.sumMatchingSamples(matches))}`
      : "";
    this.#flameGraph.render({
      root: this.#current.root,
      // An inverted tree has too many siblings to find one by name.
      sortsByCost: isInverted,
      matches,
      matchingNodes:
        matches && weightedTree.markNodesLeadingTo(matches, isInverted ? "callers" : "callees"),
    });
  }
}

/** @implements {View<SampleSelection>} */
export class ButterflyView {
  title = "Callers & callees";
  hint = "Click or Enter zooms · Space centers on a function · Esc resets";
  /** @type {{selection: SampleSelection, fn: number, callers: StackBranch, callees: StackBranch} | undefined} */
  #current;
  #statusLine = createElement("p", { id: "butterfly-status", class: "status", role: "status" });
  #callerGraph = this.#createGraph("callers");
  #calleeGraph = this.#createGraph("callees");
  #heading = createDiv("bar tools");
  element = createElement("section", {}, [
    this.#heading,
    this.#callerGraph.element,
    this.#calleeGraph.element,
    this.#statusLine,
  ]);

  /** @param {"callers" | "callees"} direction */
  #createGraph(direction) {
    return new FlameGraph({
      label: `Flame graph of ${direction}`,
      settingName: `${FUNCTION_SETTING_PREFIX}${direction}-zoom`,
      growsUpward: direction === "callers",
      onHover: (box) => {
        if (this.#current)
          setChildren(
            this.#statusLine,
            describeBox(this.#current.selection, box, this.#current.callees),
          );
      },
    });
  }

  /** @type {View<SampleSelection>["render"]} */
  render(selection, matches) {
    const { weightedTree } = selection;
    const fn = state.fn ?? selection.functionRows[0]?.fn ?? 0;
    if (selection !== this.#current?.selection || fn !== this.#current.fn) {
      this.#current = {
        selection,
        fn,
        callers: weightedTree.buildCallerTree(fn),
        callees: weightedTree.buildCalleeTree(fn),
      };
    }
    const remark =
      state.fn === null ? "It has the largest self cost; select another function in any view." : "";
    setChildren(
      this.#heading,
      createNameLabel(fn),
      createMutedText(`Its callers are above it, and its callees below. ${remark}`),
    );
    for (const [graph, direction] of /** @type {const} */ ([
      [this.#callerGraph, "callers"],
      [this.#calleeGraph, "callees"],
    ])) {
      const matchingNodes = matches && weightedTree.markNodesLeadingTo(matches, direction);
      graph.render({ root: this.#current[direction], sortsByCost: true, matches, matchingNodes });
    }
  }
}
