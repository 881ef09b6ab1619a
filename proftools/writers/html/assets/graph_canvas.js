// A call graph that Graphviz has laid out, with pan, zoom and selection.

import { clamp } from "../../common/assets/format.js";
import {
  bindKeys,
  createButton,
  createDiv,
  createElement,
  createSvgElement,
  findEventTarget,
  setChildren,
  trackDrag,
} from "./dom.js";
import { getFullName, getShortName } from "./report.js";
import { state, updateState } from "./state.js";

const READABLE_SCALE = 0.9;
const MIN_READABLE_FIT_SCALE = 0.6;
const ZOOM_STEP = 1.4;
const PAN_STEP = 80;
const GRAPH_MARGIN = 16;
const MAX_CLICK_DISTANCE = 5;

export const GRAPH_HINT = "Drag or arrow keys pan · Wheel or + − zoom · 0 fits · N and P step";

export class GraphCanvas {
  /** @type {SVGGElement[]} */
  nodes = [];
  /** @type {{element: SVGGElement, key: string, caller: number, callee: number}[]} */
  edges = [];
  /** @type {GraphData | undefined} */
  #graph;
  /** @type {number | null} */
  #revealedFunction = null;
  #image = createSvgElement("g");
  #bounds = new DOMRect();
  #transform = { x: 0, y: 0, scale: 1 };
  #caption = createElement("span", { class: "caption" });
  // The notice floats above the graph, so that showing it never moves a node.
  #notice = createElement("p", { class: "notice floating", role: "status" });

  /** @param {string} tableView The view that a double click or Enter opens. */
  constructor(tableView) {
    this.viewport = createElement("div", {
      class: "viewport",
      tabindex: 0,
      role: "application",
      "aria-label": `Call graph. ${GRAPH_HINT}`,
      onpointerdown: (event) => event.button || this.#startDrag(event),
      ondblclick: (event) => findEventTarget(event, ".node") && updateState({ view: tableView }),
    });
    const buttons = createDiv("switch", [
      createButton("zoom-out", "−", () => this.#zoom(1 / ZOOM_STEP), "Zoom out"),
      createButton("zoom-in", "+", () => this.#zoom(ZOOM_STEP), "Zoom in"),
      createButton("fit", "Fit", () => this.#fit()),
    ]);
    this.element = createElement(
      "section",
      {},
      createDiv("bar tools", buttons, this.#caption),
      this.viewport,
      this.#notice,
    );
    this.viewport.addEventListener(
      "wheel",
      (event) => {
        event.preventDefault();
        const { left, top } = this.viewport.getBoundingClientRect();
        // A pinch arrives as small steps with Ctrl held.
        const pixels = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 5 : 1);
        this.#zoom(
          Math.exp(-clamp(pixels, -200, 200) / 500),
          event.clientX - left,
          event.clientY - top,
        );
      },
      { passive: false },
    );
    bindKeys(this.viewport, {
      ArrowLeft: () => this.#pan(PAN_STEP, 0),
      ArrowRight: () => this.#pan(-PAN_STEP, 0),
      ArrowUp: () => this.#pan(0, PAN_STEP),
      ArrowDown: () => this.#pan(0, -PAN_STEP),
      "+": () => this.#zoom(ZOOM_STEP),
      "=": () => this.#zoom(ZOOM_STEP),
      "-": () => this.#zoom(1 / ZOOM_STEP),
      0: () => this.#fit(),
      n: () => this.#stepSelection(1),
      p: () => this.#stepSelection(-1),
      Enter: () => updateState({ view: tableView }),
    });
  }

  /**
   * @param {GraphData} graph
   * @param {Uint8Array | null} matches
   * @param {string} notice
   */
  render(graph, matches, notice = "") {
    const isNew = graph !== this.#graph;
    if (isNew) this.#loadGraph(graph);
    const selectedNode = graph.functions.indexOf(state.fn ?? -1);
    if (graph.svg && state.fn !== null && selectedNode < 0) {
      notice += ` ${getShortName(state.fn)} is not among the functions drawn.`;
    }
    this.#notice.textContent = notice.trim();
    this.nodes.forEach((element, node) => {
      element.classList.toggle("selected", node === selectedNode);
      element.classList.toggle("match", Boolean(matches?.[graph.functions[node]]));
    });
    for (const { element, caller, callee } of this.edges) {
      element.classList.toggle("selected", caller === selectedNode || callee === selectedNode);
    }
    if (this.nodes[selectedNode] && (isNew || state.fn !== this.#revealedFunction)) {
      this.#revealNode(this.nodes[selectedNode]);
    }
    this.#revealedFunction = state.fn;
  }

  /** @param {GraphData} graph */
  #loadGraph(graph) {
    this.#graph = graph;
    this.nodes = [];
    this.edges = [];
    this.#caption.textContent = graph.caption;
    if (!graph.svg) {
      setChildren(this.viewport, createElement("p", { class: "empty" }, graph.error));
      return;
    }
    this.#image.replaceChildren();
    const svg = new DOMParser().parseFromString(graph.svg, "image/svg+xml");
    for (const element of svg.querySelectorAll("g.node, g.edge")) {
      const title = element.querySelector("title");
      if (!title || !(element instanceof SVGGElement)) continue;
      // Graphviz titles a node `3` and an edge `3->7`.
      const key = title.textContent;
      const ends = key.split("->").map(Number);
      title.textContent = ends.map((node) => getFullName(graph.functions[node])).join(" → ");
      for (const link of element.querySelectorAll("a")) link.replaceWith(...link.childNodes);
      if (ends.length === 1) this.nodes[ends[0]] = element;
      else this.edges.push({ element, key, caller: ends[0], callee: ends[1] });
      this.#image.append(element);
    }
    setChildren(this.viewport, createSvgElement("svg", {}, this.#image));
    this.#bounds = this.#image.getBBox();
    if (this.#fitScale > MIN_READABLE_FIT_SCALE) {
      this.#fit();
    } else {
      // A large graph is unreadable when fitted, so it opens at its heaviest function.
      const { x, y, width } = this.nodes[0].getBBox();
      const height = this.viewport.clientHeight / READABLE_SCALE;
      this.#centerOn(new DOMRect(x, y - height / 5, width, height), READABLE_SCALE);
    }
  }

  get #fitScale() {
    const horizontal = (this.viewport.clientWidth - 2 * GRAPH_MARGIN) / this.#bounds.width;
    const vertical = (this.viewport.clientHeight - 2 * GRAPH_MARGIN) / this.#bounds.height;
    return Math.min(1.3, horizontal, vertical);
  }

  #fit() {
    this.#centerOn(this.#bounds, this.#fitScale);
  }

  /**
   * Center `box` as far as that leaves no part of the viewport empty.
   * @param {DOMRect} box
   * @param {number} scale
   */
  #centerOn(box, scale) {
    /** @type {(start: "x" | "y", size: "width" | "height", available: number) => number} */
    const computeOffset = (start, size, available) => {
      const maxOffset = GRAPH_MARGIN - this.#bounds[start] * scale;
      const minOffset = maxOffset + available - 2 * GRAPH_MARGIN - this.#bounds[size] * scale;
      if (minOffset > maxOffset) return (minOffset + maxOffset) / 2;
      return clamp(available / 2 - (box[start] + box[size] / 2) * scale, minOffset, maxOffset);
    };
    const { clientWidth, clientHeight } = this.viewport;
    this.#transform = {
      x: computeOffset("x", "width", clientWidth),
      y: computeOffset("y", "height", clientHeight),
      scale,
    };
    this.#pan(0, 0);
  }

  /** @param {SVGGElement} node */
  #revealNode(node) {
    const box = node.getBoundingClientRect();
    const { left, right, top, bottom } = this.viewport.getBoundingClientRect();
    const isVisible =
      box.left >= left && box.right <= right && box.top >= top && box.bottom <= bottom;
    if (!isVisible) this.#centerOn(node.getBBox(), this.#transform.scale);
  }

  /**
   * @param {number} deltaX
   * @param {number} deltaY
   */
  #pan(deltaX, deltaY) {
    const transform = this.#transform;
    transform.x += deltaX;
    transform.y += deltaY;
    this.#image.setAttribute(
      "transform",
      `translate(${transform.x} ${transform.y}) scale(${transform.scale})`,
    );
  }

  /** @param {number} factor */
  #zoom(factor, centerX = this.viewport.clientWidth / 2, centerY = this.viewport.clientHeight / 2) {
    const transform = this.#transform;
    const scale = clamp(transform.scale * factor, this.#fitScale / 2, 4);
    const growth = scale / transform.scale - 1;
    transform.scale = scale;
    this.#pan((transform.x - centerX) * growth, (transform.y - centerY) * growth);
  }

  /**
   * Select another node. Nodes are numbered by descending total.
   * @param {number} step
   */
  #stepSelection(step) {
    const functions = this.#graph?.functions ?? [];
    const index = clamp(functions.indexOf(state.fn ?? -1) + step, 0, functions.length - 1);
    updateState({ fn: functions[index] ?? state.fn }, { transient: true });
  }

  /** @param {PointerEvent} start */
  #startDrag(start) {
    let previous = start;
    let distance = 0;
    trackDrag(
      (event) => {
        const [deltaX, deltaY] = [
          event.clientX - previous.clientX,
          event.clientY - previous.clientY,
        ];
        distance += Math.hypot(deltaX, deltaY);
        previous = event;
        this.#pan(deltaX, deltaY);
      },
      () => {
        const target = findEventTarget(start, ".node");
        const fn = this.#graph?.functions[this.nodes.findIndex((node) => node === target)];
        if (!target || fn === undefined || distance >= MAX_CLICK_DISTANCE) return;
        // A clicked node is not revealed, which would move it from under the pointer.
        this.#revealedFunction = fn;
        updateState({ fn });
      },
    );
  }
}
