// The call graph. Its layout is fixed, and its numbers and colors follow the selection.

import { GRAPH_HINT, GraphCanvas } from "../graph_canvas.js";
import { getShortName, report } from "../report.js";
/** @import { SampleSelection } from "../selection.js" */

// The notice names a function that is not drawn if it has this fraction of the selected cost.
const MIN_REPORTED_FRACTION = 0.05;

/** @implements {View<SampleSelection>} */
export class GraphView {
  title = "Call graph";
  hint = GRAPH_HINT;
  #canvas = new GraphCanvas("functions");
  element = this.#canvas.element;
  /** @type {SampleSelection | undefined} */
  #selection;

  /** @type {View<SampleSelection>["render"]} */
  render(selection, matches) {
    const { graph, arcs } = selection.event;
    this.#canvas.render(
      graph,
      matches,
      selection.isDefault || arcs ? "" : describeLayout(selection),
    );
    if (selection !== this.#selection && graph.svg && !arcs) {
      this.#updateNodes(selection);
      this.#updateEdges(selection);
    }
    this.#selection = selection;
  }

  /** @param {SampleSelection} selection */
  #updateNodes(selection) {
    const { functions, palette } = selection.event.graph;
    const { self, total } = selection.costs;
    this.#canvas.nodes.forEach((element, node) => {
      const fn = functions[node];
      const fraction = Math.min(1, total[fn] / (selection.total || 1));
      const [fill, textColor] = palette[Math.round(fraction * (palette.length - 1))];
      const texts = [...element.querySelectorAll("text")];
      // The last two lines of a label are the total and the self cost.
      texts[texts.length - 2].textContent = selection.formatPercent(total[fn]);
      texts[texts.length - 1].textContent = `(${selection.formatPercent(self[fn])})`;
      for (const text of texts) text.setAttribute("fill", textColor);
      element.querySelector("path, polygon")?.setAttribute("fill", fill);
      element.classList.toggle("unsampled", !total[fn]);
    });
  }

  /** @param {SampleSelection} selection */
  #updateEdges(selection) {
    const { functions, residualEdges } = selection.event.graph;
    const { all, direct } = selection.weightedTree.computeEdgeCosts(
      functions,
      report.functions.names.length,
    );
    for (const { element, key, caller, callee } of this.#canvas.edges) {
      const cost = (residualEdges.includes(key) ? all : direct)[caller * functions.length + callee];
      const label = element.querySelector("text");
      if (label) label.textContent = `\u00a0${selection.formatPercent(cost)}`;
      const minWidth = residualEdges.includes(key) ? 1.5 : 0.9;
      const width = minWidth + 4 * Math.min(1, cost / (selection.total || 1)) ** 0.7;
      for (const shape of element.querySelectorAll("path, polygon"))
        shape.setAttribute("stroke-width", `${width}`);
      element.classList.toggle("unsampled", !cost);
    }
  }
}

/** @param {SampleSelection} selection */
function describeLayout(selection) {
  const { functions, svg } = selection.event.graph;
  if (!svg) return "";
  const omittedNames = selection.functionRows
    .filter(
      ({ fn, self }) => self >= selection.total * MIN_REPORTED_FRACTION && !functions.includes(fn),
    )
    .slice(0, 3)
    .map(({ fn, self }) => `${getShortName(fn)} (self ${selection.formatPercent(self)})`);
  const notice =
    "The numbers follow the selection, and the layout is that of the entire recording.";
  return omittedNames.length ? `${notice} It omits ${omittedNames.join(", ")}.` : notice;
}
