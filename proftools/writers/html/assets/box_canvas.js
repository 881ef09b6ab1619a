// A scrolling canvas of labeled boxes in rows, for flame graphs and the stack chart.

import { clamp } from "../../common/assets/format.js";
import { fitLabel } from "../../common/assets/labels.js";
import { bindKeys, createDiv, createElement, setStyle } from "./dom.js";
import { state } from "./state.js";

const BOX_HEIGHT = 19;
export const CANVAS_MARGIN = 16;
const CANVAS_PADDING = 8;
const MIN_LABELED_WIDTH = 28;
const MIN_MATCH_WIDTH = 2;

/**
 * @typedef {object} Box
 * @property {number} depth
 * @property {number} x
 * @property {number} width
 * @property {number | null} fn Null for a group of frames that are too narrow to draw.
 * @property {string[]} labels
 * @property {string} [color] Absent for a group.
 * @property {boolean} [isDimmed]
 * @property {number[]} [matchOffsets] The x of each search match in a group.
 */

/** @template {Box} T */
export class BoxCanvas {
  /** @type {T[][]} */
  rows = [];
  /** @type {T | undefined} */
  cursor;
  /** @type {Uint8Array | null} */
  #matches = null;

  /**
   * @param {object} options
   * @param {string} options.label
   * @param {boolean} [options.growsUpward] Whether depth 0 is the bottom row.
   * @param {(box: T | undefined) => void} options.onHover
   * @param {(box: T) => void} options.onActivate A click or Enter.
   * @param {(box: T) => void} options.onSelect Space.
   * @param {() => void} options.onResize
   * @param {boolean} [options.handlesClicks] Whether a click activates a box. The default is true.
   */
  constructor(options) {
    this.options = options;
    this.canvas = createElement("canvas", {
      onmousemove: (event) => this.#setCursor(this.findBox(event)),
      onmouseleave: () => this.#setCursor(undefined),
      onclick: (event) => {
        const box = this.findBox(event);
        if (box && options.handlesClicks !== false) options.onActivate(box);
      },
    });
    this.content = createDiv("content", this.canvas);
    this.element = createElement(
      "div",
      {
        class: "scroller boxes",
        tabindex: 0,
        role: "application",
        "aria-label": options.label,
        onscroll: () => this.#draw(),
      },
      this.content,
    );
    let lastSize = "";
    new ResizeObserver(() => {
      const size = `${this.element.clientWidth} ${this.element.clientHeight}`;
      if (this.element.clientWidth && size !== lastSize) options.onResize();
      if (this.element.clientWidth) lastSize = size;
    }).observe(this.element);

    const direction = options.growsUpward ? -1 : 1;
    bindKeys(this.element, {
      ArrowLeft: () => this.#moveCursor(0, -1),
      ArrowRight: () => this.#moveCursor(0, 1),
      ArrowUp: () => this.#moveCursor(-direction, 0),
      ArrowDown: () => this.#moveCursor(direction, 0),
      Enter: () => this.cursor && options.onActivate(this.cursor),
      " ": () => this.cursor && options.onSelect(this.cursor),
    });
  }

  /** The width that is available to boxes. */
  get width() {
    return this.element.clientWidth - 2 * CANVAS_MARGIN;
  }

  /**
   * @param {T[][]} rows The boxes at each depth, from left to right.
   * @param {Uint8Array | null} matches
   */
  render(rows, matches) {
    const { cursor } = this;
    this.rows = rows;
    this.#matches = matches;
    const candidates = (cursor && rows[cursor.depth]?.filter(({ fn }) => fn === cursor.fn)) ?? [];
    this.cursor = candidates.find(({ x }) => x === cursor?.x) ?? candidates[0];
    this.content.style.height = `${rows.length * BOX_HEIGHT + 2 * CANVAS_PADDING}px`;
    this.options.onHover(this.cursor);
    this.#draw();
  }

  /** @param {number} depth */
  #getTop(depth) {
    if (!this.options.growsUpward) return CANVAS_PADDING + depth * BOX_HEIGHT;
    const height = Math.max(
      this.element.clientHeight,
      this.rows.length * BOX_HEIGHT + 2 * CANVAS_PADDING,
    );
    return height - CANVAS_PADDING - (depth + 1) * BOX_HEIGHT;
  }

  /** @param {number} y An offset from the top of the visible area. */
  #getDepth(y) {
    const rowIndex = Math.floor((y + this.element.scrollTop - this.#getTop(0)) / BOX_HEIGHT);
    return this.options.growsUpward ? -rowIndex : rowIndex;
  }

  /** @param {MouseEvent} event */
  findBox({ offsetX, offsetY }) {
    const x = offsetX - CANVAS_MARGIN;
    return this.rows[this.#getDepth(offsetY)]?.findLast(
      (box) => x >= box.x && x < box.x + Math.max(1, box.width),
    );
  }

  /** @param {number} depth */
  scrollToDepth(depth) {
    const top = this.#getTop(depth);
    const { element } = this;
    element.scrollTop = clamp(
      element.scrollTop,
      top + 4 * BOX_HEIGHT - element.clientHeight,
      top - 3 * BOX_HEIGHT,
    );
  }

  /**
   * Move to a neighbor in the row, or to the widest overlapping box in an adjacent row.
   * @param {number} depthStep
   * @param {number} indexStep
   */
  #moveCursor(depthStep, indexStep) {
    const { cursor } = this;
    let target = this.rows[0]?.[0];
    if (cursor) {
      const row = this.rows[cursor.depth + depthStep] ?? [];
      /** @param {T} box */
      const getOverlap = (box) =>
        Math.min(box.x + box.width, cursor.x + cursor.width) - Math.max(box.x, cursor.x);
      target = depthStep
        ? row
            .filter((box) => getOverlap(box) > 1e-6)
            .sort((a, b) => getOverlap(b) - getOverlap(a))[0]
        : row[row.indexOf(cursor) + indexStep];
    }
    if (!target) return;
    this.scrollToDepth(target.depth);
    this.#setCursor(target);
  }

  /** @param {T | undefined} box */
  #setCursor(box) {
    if (box === this.cursor) return;
    this.cursor = box;
    this.options.onHover(box);
    this.#draw();
  }

  #draw() {
    const { clientWidth: width, clientHeight: height, scrollTop } = this.element;
    this.canvas.width = width * devicePixelRatio;
    this.canvas.height = height * devicePixelRatio;
    setStyle(this.canvas, { width: `${width}px`, height: `${height}px` });
    const context = this.canvas.getContext("2d");
    if (!context) return;
    const style = getComputedStyle(this.element);
    const theme = Object.fromEntries(
      ["match", "text", "accent", "background", "border", "box-opacity"].map((name) => [
        name,
        style.getPropertyValue(`--${name}`),
      ]),
    );
    context.scale(devicePixelRatio, devicePixelRatio);
    context.translate(CANVAS_MARGIN, -scrollTop);
    context.font = `12px ${style.fontFamily}`;
    context.textBaseline = "middle";
    const depths = [this.#getDepth(0), this.#getDepth(height)];
    for (let depth = Math.min(...depths); depth <= Math.max(...depths); depth++) {
      const row = this.rows[depth] ?? [];
      const y = this.#getTop(depth);
      for (const box of row) this.#drawBox(context, box, y, theme);
      // Narrow matches are drawn last and widened, so that they are visible.
      context.fillStyle = theme.match;
      for (const { fn, x, width: boxWidth, matchOffsets = [] } of row) {
        const isNarrowMatch = fn !== null && this.#matches?.[fn] && boxWidth < MIN_MATCH_WIDTH;
        for (const offset of isNarrowMatch ? [x] : matchOffsets) {
          context.fillRect(offset, y, MIN_MATCH_WIDTH, BOX_HEIGHT - 1);
        }
      }
    }
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {T} box
   * @param {number} y
   * @param {Record<string, string>} theme
   */
  #drawBox(context, box, y, theme) {
    const { fn, x, width } = box;
    const innerWidth = width > 3 ? width - 1 : width;
    let [fill, textColor, opacity] = [
      box.color,
      "#000",
      box.isDimmed ? 0.68 : Number(theme["box-opacity"]),
    ];
    if (fn === null) [fill, textColor, opacity] = [theme.border, theme.text, 1];
    else if (this.#matches?.[fn]) fill = theme.match;
    else if (fn === state.fn) [fill, textColor, opacity] = [theme.text, theme.background, 1];
    context.fillStyle = fill ?? theme.border;
    context.globalAlpha = opacity;
    context.fillRect(x, y, innerWidth, BOX_HEIGHT - 1);
    context.globalAlpha = 1;
    if (box === this.cursor) {
      context.strokeStyle = fn === state.fn ? theme.accent : theme.text;
      context.lineWidth = 2;
      context.strokeRect(x + 1, y + 1, Math.max(0, innerWidth - 2), BOX_HEIGHT - 3);
    }
    if (width < MIN_LABELED_WIDTH) return;
    const maxWidth = width - 8;
    context.fillStyle = textColor;
    const label = fitLabel(
      box.labels,
      maxWidth / 5,
      (text) => context.measureText(text).width <= maxWidth,
    );
    context.fillText(label, x + 4, y + BOX_HEIGHT / 2);
  }
}
