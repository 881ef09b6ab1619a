// The stacks of one thread in time order. Zooming selects a time range for every view.

import { clamp, formatSeconds } from "../../../common/assets/format.js";
import { BoxCanvas } from "../box_canvas.js";
import { NO_SAMPLES_MESSAGE, createNameLabel } from "../columns.js";
import { fillMenu } from "../controls.js";
import {
  bindKeys,
  createButton,
  createDiv,
  createElement,
  createMutedText,
  setChildren,
} from "../dom.js";
import { getAbbreviations, getColor, getModuleName, report } from "../report.js";
import { DROPPED } from "../stack_tree.js";
import { getSetting, selectTimeRange, state, updateState } from "../state.js";
import {
  RECORDING_RANGE,
  TimeBrush,
  TimeRangeFields,
  createTimeAxis,
  roundStep,
} from "../time_axis.js";
/** @import { Box } from "../box_canvas.js" */
/** @import { SampleSelection } from "../selection.js" */

/**
 * `first` and `last` are indices into the samples of the thread.
 * @typedef {Box & {fn: number, first: number, last: number}} CallBox
 * @typedef {{selection: SampleSelection, samples: number[], starts: number[], ends: number[]}} ThreadSamples
 */

// A sample lasts until the next one, unless the gap exceeds this many sampling intervals.
const MAX_GAP_INTERVALS = 2;
const MAX_CHART_DEPTH = 1000;

/**
 * Return the selected samples of `threads`, with the interval that each one represents.
 * @param {SampleSelection} selection
 * @param {number[] | undefined} threads Undefined for all threads.
 * @returns {ThreadSamples}
 */
function collectThreadSamples(selection, threads) {
  const { thread } = selection.event.samples;
  const threadSet = threads && new Set(threads);
  const times = selection.times ?? new Float64Array();
  const allSamples = [];
  for (let sample = 0; sample < times.length; sample++)
    if (threadSet?.has(thread[sample]) ?? true) allSamples.push(sample);
  const gaps = new Float64Array(allSamples.length);
  for (let index = 1; index < allSamples.length; index++)
    gaps[index - 1] = times[allSamples[index]] - times[allSamples[index - 1]];
  const positiveGaps = gaps.filter(Boolean).sort();
  const interval =
    positiveGaps[positiveGaps.length >> 1] ?? (RECORDING_RANGE[1] - RECORDING_RANGE[0]) / 1000;
  /** @type {ThreadSamples} */
  const result = { selection, samples: [], starts: [], ends: [] };
  allSamples.forEach((sample, index) => {
    if (
      selection.getLeaf(sample) === DROPPED ||
      !selection.isInTimeRange(sample) ||
      !selection.isInThreads(sample)
    )
      return;
    const { weight } = selection.event.samples;
    // A sample of a wait may represent many intervals.
    const duration = Math.max(
      interval,
      selection.event.unit === "nanoseconds" ? weight[sample] : 0,
    );
    const isContinuous =
      index + 1 < allSamples.length && gaps[index] <= MAX_GAP_INTERVALS * duration;
    result.samples.push(sample);
    result.starts.push(times[sample]);
    result.ends.push(times[sample] + (isContinuous ? gaps[index] : duration));
  });
  return result;
}

/**
 * Return the functions of the stack of `sample`, root first.
 * @param {SampleSelection} selection
 * @param {number} sample
 */
function getStack(selection, sample) {
  const { fn, parent } = selection.tree;
  const stack = [];
  for (let node = selection.getLeaf(sample); node > 0; node = parent[node]) stack.push(fn[node]);
  return stack.reverse();
}

/**
 * Give each pixel column the stack of the latest sample in it, and merge equal neighbors.
 * @param {ThreadSamples} threadSamples
 * @param {Interval} range
 * @param {number} width
 */
function layOutCalls({ selection, samples, starts, ends }, [start, end], width) {
  /** @type {CallBox[][]} */
  const rows = [];
  /** @type {CallBox[]} */
  let openBoxes = [];
  let index = -1;
  for (let x = 0; x < width; x++) {
    const [columnStart, columnEnd] = [x, x + 1].map(
      (edge) => start + (edge / width) * (end - start),
    );
    const firstInColumn = index + 1;
    while (starts[index + 1] < columnEnd) index++;
    const stack =
      index >= 0 && ends[index] > columnStart ? getStack(selection, samples[index]) : [];
    let isShared = true;
    openBoxes = stack.slice(0, MAX_CHART_DEPTH).map((fn, depth) => {
      isShared &&= openBoxes[depth]?.fn === fn;
      if (isShared)
        return Object.assign(openBoxes[depth], { width: x + 1 - openBoxes[depth].x, last: index });
      const box = {
        fn,
        depth,
        x,
        width: 1,
        first: Math.min(firstInColumn, index),
        last: index,
        labels: getAbbreviations(fn),
        color: getColor(fn),
      };
      (rows[depth] ??= []).push(box);
      return box;
    });
  }
  return rows;
}

/** @implements {View<SampleSelection>} */
export class StackChartView {
  title = "Stack chart";
  hint = "Drag, Enter, + − or Ctrl+wheel zoom · [ ] pan · Esc shows everything";
  /** @type {ThreadSamples | undefined} */
  #threadSamples;
  #threadKey = "";
  /** @type {Uint8Array | null} */
  #matches = null;
  #brush = new TimeBrush();
  #fields = new TimeRangeFields("stacks");
  #axis = createDiv("axis");
  #statusLine = createElement("p", { id: "stacks-status", class: "status", role: "status" });
  #threadMenu = createElement("select", {
    id: "stacks-thread",
    onchange: (event) => updateState({ settings: { lane: event.target.value } }),
  });
  /** @type {BoxCanvas<CallBox>} */
  #canvas = new BoxCanvas({
    label: `Stacks in time order. ${this.hint}`,
    onHover: (box) => this.#renderStatus(box),
    onResize: () => this.#renderCalls(),
    onSelect: ({ fn }) => updateState({ fn }),
    onActivate: (box) => this.#zoomToCall(box),
    handlesClicks: false,
  });
  element = createElement("section", {}, [
    createDiv("bar tools", [
      createElement("label", {}, "Stacks of ", this.#threadMenu),
      createDiv("switch", [
        createButton("stacks-zoom-out", "−", () => this.#zoom(2), "Zoom out"),
        createButton("stacks-zoom-in", "+", () => this.#zoom(0.5), "Zoom in"),
        createButton("stacks-fit", "Fit", () => updateState({ time: null })),
      ]),
      ...this.#fields.elements,
    ]),
    this.#axis,
    this.#canvas.element,
    this.#statusLine,
  ]);

  constructor() {
    const { element, content, canvas } = this.#canvas;
    content.append(this.#brush.element);
    canvas.onpointerdown = (event) => {
      const box = this.#canvas.findBox(event);
      if (event.button) return;
      this.#brush.startDrag(event, (isDrag) => {
        this.#brush.render(null);
        if (!isDrag && box) updateState({ fn: box.fn });
      });
    };
    canvas.ondblclick = (event) => {
      const box = this.#canvas.findBox(event);
      if (box) this.#zoomToCall(box);
    };
    element.addEventListener(
      "wheel",
      (event) => {
        if (!event.ctrlKey) return;
        event.preventDefault();
        this.#zoom(Math.exp(clamp(event.deltaY, -50, 50) / 100), this.#brush.getTime(event));
      },
      { passive: false },
    );
    bindKeys(element, {
      "+": () => this.#zoom(0.5),
      "=": () => this.#zoom(0.5),
      "-": () => this.#zoom(2),
      "[": () => this.#pan(-0.25),
      "]": () => this.#pan(0.25),
      Escape: () => updateState({ time: null }),
    });
  }

  /** @param {SampleSelection} selection */
  isAvailable(selection) {
    return Boolean(selection.times);
  }

  /** @type {View<SampleSelection>["render"]} */
  render(selection, matches) {
    const groups = report.threadGroups.filter(({ kind }) => kind === "thread");
    const costs = selection.sumThreadGroups(groups, selection.threads);
    const candidates = groups
      .map((group, index) => ({ ...group, cost: costs[index] }))
      .filter(({ threads }) => threads.some((thread) => selection.threads?.has(thread) ?? true))
      .sort((a, b) => b.cost - a.cost);
    const group = candidates.find(({ key }) => key === getSetting("lane")) ?? candidates.at(0);
    const threadKey = group?.key ?? "";
    fillMenu(
      this.#threadMenu,
      candidates.map(
        ({ key, label, cost }) => new Option(`${label} · ${selection.formatPercent(cost)}`, key),
      ),
      threadKey,
    );
    if (selection !== this.#threadSamples?.selection || threadKey !== this.#threadKey) {
      this.#threadSamples = collectThreadSamples(selection, group?.threads);
    }
    this.#threadKey = threadKey;
    this.#matches = matches;
    this.#fields.render();
    this.#renderCalls();
  }

  #renderCalls() {
    if (!this.#threadSamples) return;
    const range = (this.#brush.range = state.time ?? RECORDING_RANGE);
    this.#brush.render(null);
    this.#axis.style.width = `${this.#canvas.width}px`;
    setChildren(this.#axis, createTimeAxis(range));
    this.#canvas.render(layOutCalls(this.#threadSamples, range, this.#canvas.width), this.#matches);
  }

  /** @param {CallBox | undefined} box */
  #renderStatus(box) {
    if (!this.#threadSamples) return;
    const { selection, samples, starts, ends } = this.#threadSamples;
    const { weight } = selection.event.samples;
    if (!box) {
      const cost = samples.reduce((sum, sample) => sum + weight[sample], 0);
      setChildren(
        this.#statusLine,
        cost ? `This thread: ${selection.formatCost(cost)}` : NO_SAMPLES_MESSAGE,
      );
      return;
    }
    // A pixel column may contain other stacks than the one that it shows.
    const path = getStack(selection, samples[box.last]).slice(0, box.depth + 1);
    let cost = 0;
    for (const sample of samples.slice(box.first, box.last + 1)) {
      const stack = getStack(selection, sample);
      if (path.every((fn, depth) => stack[depth] === fn)) cost += weight[sample];
    }
    const text = `${selection.formatCost(cost)} from ${formatSeconds(starts[box.first])} to ${formatSeconds(Math.round(ends[box.last]))}`;
    setChildren(
      this.#statusLine,
      createNameLabel(box.fn),
      createMutedText(getModuleName(box.fn)),
      createElement("span", {}, text),
    );
  }

  /**
   * Select a time range, and keep the displayed thread even if another one is heavier in it.
   * @param {number} start
   * @param {number} end
   * @param {{transient?: boolean}} [options]
   */
  #selectRange(start, end, options) {
    updateState({ settings: { lane: this.#threadKey } }, { transient: true });
    selectTimeRange(start, end, options);
  }

  /** @param {CallBox} box */
  #zoomToCall({ first, last }) {
    if (this.#threadSamples)
      this.#selectRange(this.#threadSamples.starts[first], this.#threadSamples.ends[last]);
  }

  /**
   * @param {number} factor The ratio of the new duration to the current one.
   * @param {number} [center] The time that keeps its position.
   */
  #zoom(factor, center) {
    const [start, end] = this.#brush.range;
    center ??= (start + end) / 2;
    const step = roundStep(((end - start) * factor) / 2000);
    const newStart = Math.floor((center - (center - start) * factor) / step) * step;
    const newEnd = Math.ceil((center + (end - center) * factor) / step) * step;
    this.#selectRange(
      Math.max(newStart, RECORDING_RANGE[0]),
      Math.min(newEnd, RECORDING_RANGE[1]),
      { transient: Boolean(state.time) },
    );
  }

  /** @param {number} fraction The distance as a fraction of the current duration. */
  #pan(fraction) {
    const [start, end] = this.#brush.range;
    const distance = clamp(
      (end - start) * fraction,
      RECORDING_RANGE[0] - start,
      RECORDING_RANGE[1] - end,
    );
    this.#selectRange(start + distance, end + distance, { transient: true });
  }
}
