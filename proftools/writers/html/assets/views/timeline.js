// Costs, counters and marks over time. Dragging across the lanes selects a time range.

import {
  clamp,
  formatNumber,
  formatPercent,
  formatSeconds,
  formatWeight,
} from "../../../common/assets/format.js";
import { createFunctionButton } from "../columns.js";
import {
  createButton,
  createDiv,
  createElement,
  createMutedText,
  createSvgElement,
  findEventTarget,
  setChildren,
} from "../dom.js";
import { fitName, report } from "../report.js";
import { DROPPED, markPathsThrough } from "../stack_tree.js";
import { getSetting, state, updateState } from "../state.js";
import {
  RECORDING_RANGE,
  TimeBrush,
  TimeRangeFields,
  createTimeAxis,
  roundStep,
} from "../time_axis.js";
/** @import { Child } from "../dom.js" */
/** @import { SampleSelection } from "../selection.js" */

/** @typedef {{label: Child, name: string, isSelected: boolean, cost: number, weights: Float64Array}} Series */

const MAX_FUNCTION_LANES = 8;
const DEFAULT_THREAD_LANES = 12;
const MAX_BINS = 300;
const MIN_SAMPLES_PER_BIN = 3;
// A plot is this many units wide and one unit high, and is stretched to its lane.
const PLOT_WIDTH = 1000;

/** @type {(time: number) => number} */
const getPlotX = (time) =>
  (PLOT_WIDTH * (time - RECORDING_RANGE[0])) / (RECORDING_RANGE[1] - RECORDING_RANGE[0]);

/** Intervals of equal duration that start at multiples of it, and cover the recording. */
class TimeBins {
  /** @param {number} sampleCount */
  constructor(sampleCount) {
    const [start, end] = RECORDING_RANGE;
    const minWidth = (end - start) / clamp(sampleCount / MIN_SAMPLES_PER_BIN, 8, MAX_BINS);
    this.width = roundStep(Math.max(minWidth, report.timeline?.resolution ?? 1));
    this.firstIndex = Math.floor(start / this.width);
    this.count = Math.ceil(end / this.width) - this.firstIndex;
  }

  /** @param {number} time */
  findBin(time) {
    return clamp(Math.floor(time / this.width) - this.firstIndex, 0, this.count - 1);
  }

  /** @param {number} bin */
  getRange(bin) {
    return [bin, bin + 1].map((edge) =>
      clamp((this.firstIndex + edge) * this.width, ...RECORDING_RANGE),
    );
  }

  /**
   * Convert `weights` to rates, because the outer bins are shorter. Below half a bin that would
   * magnify sampling noise.
   * @param {Float64Array} weights
   */
  computeRates(weights) {
    return weights.map((weight, bin) => {
      const [start, end] = this.getRange(bin);
      return weight / Math.max(end - start, this.width / 2);
    });
  }

  /** @param {Float64Array} weights */
  findMaxRate(weights) {
    return Math.max(...this.computeRates(weights));
  }

  /**
   * @param {Float64Array} weights
   * @param {number} maxRate
   * @param {string} className
   */
  createBars(weights, maxRate, className) {
    const steps = [...this.computeRates(weights)].map(
      (rate, bin) => `V${1 - rate / (maxRate || 1)}H${getPlotX(this.getRange(bin)[1])}`,
    );
    return createSvgElement("path", { class: className, d: `M0 1${steps.join("")}V1Z` });
  }
}

/** @implements {View<SampleSelection>} */
export class TimelineView {
  title = "Timeline";
  hint = "Drag to select a time range for every view · Click to clear it";
  #bins = new TimeBins(0);
  /** @type {Map<Element | null, (bin: number) => string>} Each plot's text for the status line. */
  #describers = new Map();
  #brush = new TimeBrush();
  #fields = new TimeRangeFields("timeline");
  #caption = createElement("span", { class: "caption" });
  #statusLine = createElement("p", { id: "timeline-status", class: "status" });
  #lanes = createElement("div", {
    class: "lanes",
    onpointermove: (event) => this.#renderStatus(event),
    onpointerdown: (event) => {
      if (event.button || !findEventTarget(event, ".plot")) return;
      this.#brush.startDrag(event, (isDrag) => {
        if (!isDrag) updateState({ time: null });
        this.#brush.render(state.time);
      });
    },
  });
  element = createElement("section", {}, [
    createDiv("bar tools", this.#fields.elements, this.#caption),
    createElement(
      "div",
      { class: "scroller", tabindex: 0, role: "group", "aria-label": "Lanes" },
      this.#lanes,
    ),
    this.#statusLine,
  ]);

  /** @param {SampleSelection} selection */
  isAvailable(selection) {
    return Boolean(selection.times);
  }

  /** @type {View<SampleSelection>["render"]} */
  render(selection) {
    this.#bins = new TimeBins(selection.event.samples.weight.length);
    this.#describers = new Map();
    this.#fields.render();
    this.#caption.textContent = `Each bar covers ${formatSeconds(this.#bins.width)}. Times are those of --time.`;
    const { allWeights, selectedWeights, functionSeries, threadSeries, hiddenThreadCount } =
      this.#binSamples(selection);
    /** @type {(title: string, remark: string, lanes: HTMLElement[]) => HTMLElement[]} */
    const createLaneGroup = (title, remark, lanes) =>
      lanes.length ? [createElement("h2", {}, title, " ", createMutedText(remark)), ...lanes] : [];
    const maxThreadRate = threadSeries.reduce(
      (max, { weights }) => Math.max(max, this.#bins.findMaxRate(weights)),
      0,
    );
    const showAllThreads = () => updateState({ settings: { "all-threads": "1" } });
    setChildren(
      this.#lanes,
      createDiv("axis", createTimeAxis(RECORDING_RANGE)),
      this.#createOverviewLane(selection, allWeights, selectedWeights),
      createLaneGroup(
        "Heaviest functions",
        "self cost, each on its own scale",
        functionSeries.map((series) =>
          this.#createSeriesLane(selection, series, this.#bins.findMaxRate(series.weights)),
        ),
      ),
      createLaneGroup(
        "Threads",
        "on one scale",
        threadSeries.map((series) => this.#createSeriesLane(selection, series, maxThreadRate)),
      ),
      hiddenThreadCount > 0 &&
        createButton("all-threads", `Show ${formatNumber(hiddenThreadCount)} more`, showAllThreads),
      createLaneGroup(
        "Counters",
        "each on its own scale",
        report.timeline?.counters.map((counter) => this.#createCounterLane(counter)) ?? [],
      ),
      createLaneGroup(
        "Marks",
        "",
        report.timeline?.marks.map((marks) => this.#createMarkLane(marks)) ?? [],
      ),
      this.#brush.element,
    );
    this.#brush.render(state.time);
  }

  /** @param {SampleSelection} selection */
  #binSamples(selection) {
    const { thread, weight, path } = selection.event.samples;
    const createWeights = () => new Float64Array(this.#bins.count);
    const functionSeries = selection.functionRows
      .slice(0, MAX_FUNCTION_LANES)
      .filter(({ self }) => self)
      .map(({ fn, self }) => ({
        fn,
        label: createFunctionButton(fn, 34),
        name: fitName(fn, 80),
        isSelected: fn === state.fn,
        cost: self,
        weights: createWeights(),
      }));

    const threadGroups = report.threadGroups.filter(({ kind }) => kind === "thread");
    const threadCosts = selection.sumThreadGroups(threadGroups, selection.labeledThreads);
    const laneCount = getSetting("all-threads") ? Infinity : DEFAULT_THREAD_LANES;
    const threadSeries = (threadGroups.length > 1 ? threadGroups : [])
      .map((group, index) => ({ group, cost: threadCosts[index] }))
      .sort((a, b) => b.cost - a.cost)
      .slice(0, laneCount)
      .map(({ group: { key, label: name, threads }, cost }) => {
        const isSelected = key === state.thread;
        const onclick = () => updateState({ thread: isSelected ? "" : key });
        const label = createElement("button", { class: "name", "data-key": key, onclick }, name);
        return { threads, label, name, isSelected, cost, weights: createWeights() };
      });

    const weightsByFunction = new Map(functionSeries.map(({ fn, weights }) => [fn, weights]));
    const weightsByThread = new Map(
      threadSeries.flatMap(({ threads, weights }) => threads.map((member) => [member, weights])),
    );
    const selectedPaths = state.fn === null ? null : markPathsThrough(selection.tree, state.fn);
    const [allWeights, selectedWeights] = [createWeights(), createWeights()];
    selection.times?.forEach((time, sample) => {
      const leaf = selection.getLeaf(sample);
      if (leaf === DROPPED || selection.labeledThreads?.has(thread[sample]) === false) return;
      const bin = this.#bins.findBin(time);
      const threadWeights = weightsByThread.get(thread[sample]);
      if (threadWeights) threadWeights[bin] += weight[sample];
      if (!selection.isInThreads(sample)) return;
      allWeights[bin] += weight[sample];
      if (selectedPaths?.[path[sample]]) selectedWeights[bin] += weight[sample];
      const functionWeights = weightsByFunction.get(selection.tree.fn[leaf]);
      if (functionWeights) functionWeights[bin] += weight[sample];
    });
    return {
      allWeights,
      selectedWeights,
      functionSeries,
      threadSeries,
      hiddenThreadCount: threadGroups.length - laneCount,
    };
  }

  /**
   * @param {Child[]} label
   * @param {Child[]} shapes
   * @param {(bin: number) => string} describeBin
   */
  #createLane(label, shapes, describeBin, className = "lane") {
    const plot = createSvgElement(
      "svg",
      { class: "plot", viewBox: `0 0 ${PLOT_WIDTH} 1`, preserveAspectRatio: "none" },
      shapes,
    );
    this.#describers.set(plot, describeBin);
    return createDiv(className, createDiv("lane-label", label), plot);
  }

  /**
   * @param {SampleSelection} selection
   * @param {Float64Array} allWeights
   * @param {Float64Array} selectedWeights The weights of the samples with the selected function.
   */
  #createOverviewLane(selection, allWeights, selectedWeights) {
    const bins = this.#bins;
    const maxRate = bins.findMaxRate(allWeights);
    const threadName = selection.threadGroup?.label ?? "All threads";
    const functionName = state.fn === null ? "" : fitName(state.fn, 34);
    return this.#createLane(
      [
        createDiv("name", threadName, createDiv("name accent", functionName)),
        createMutedText(selection.formatPercent(selection.total)),
      ],
      [
        bins.createBars(allWeights, maxRate, functionName ? "background" : "cost"),
        functionName && bins.createBars(selectedWeights, maxRate, "highlight"),
      ],
      (bin) =>
        `${threadName}: ${selection.formatWeight(allWeights[bin])}` +
        (functionName &&
          `, of which ${formatPercent(selectedWeights[bin], allWeights[bin])} in ${functionName}`),
      "lane tall",
    );
  }

  /**
   * @param {SampleSelection} selection
   * @param {Series} series
   * @param {number} maxRate
   */
  #createSeriesLane(selection, { label, name, isSelected, cost, weights }, maxRate) {
    return this.#createLane(
      [label, createMutedText(selection.formatPercent(cost))],
      [this.#bins.createBars(weights, maxRate, isSelected ? "highlight" : "cost")],
      (bin) => `${name}: ${selection.formatWeight(weights[bin])}`,
      isSelected ? "lane selected" : "lane",
    );
  }

  /** @param {TimelineData["counters"][number]} counter */
  #createCounterLane({ name, description, scales, times, values }) {
    const [min, max] = [Math.min(0, ...values), Math.max(0, ...values)];
    const points = [...values].map(
      (value, index) =>
        `${getPlotX(times[index])} ${0.9 - (0.8 * (value - min)) / (max - min || 1)}`,
    );
    return this.#createLane(
      [
        createElement("span", { class: "name", title: `${name}\n${description}`.trim() }, name),
        createMutedText(`${formatWeight(min, scales)} to ${formatWeight(max, scales)}`),
      ],
      [createSvgElement("path", { class: "counter", d: `M${points[0]}L${points.join("L")}` })],
      (bin) => {
        const index = times.findLastIndex((time) => time <= this.#bins.getRange(bin)[1]);
        return (
          `${name}: ${index < 0 ? "no value yet" : formatWeight(values[index], scales)}` +
          (description && ` (${description})`)
        );
      },
    );
  }

  /** @param {TimelineData["marks"][number]} marks */
  #createMarkLane({ name, count, spans }) {
    const rectangles = spans.map(
      ([start, end]) => `M${getPlotX(start)} 0.2H${getPlotX(end)}V0.8H${getPlotX(start)}Z`,
    );
    return this.#createLane(
      [createElement("span", { class: "name" }, name), createMutedText(formatNumber(count))],
      [createSvgElement("path", { class: "mark", d: rectangles.join("") })],
      (bin) => {
        const [binStart, binEnd] = this.#bins.getRange(bin);
        return spans
          .filter(([start, end]) => start <= binEnd && end >= binStart)
          .slice(0, 3)
          .map(([start, end, text]) => `${text} (${formatSeconds(end - start)})`)
          .join(" · ");
      },
    );
  }

  /** @param {PointerEvent} event */
  #renderStatus(event) {
    const describeBin = this.#describers.get(findEventTarget(event, ".plot"));
    const bin = this.#bins.findBin(this.#brush.getTime(event));
    const range = this.#bins.getRange(bin).map(formatSeconds).join(" to ");
    setChildren(
      this.#statusLine,
      describeBin && [
        createMutedText(range),
        createElement("span", { class: "name" }, describeBin(bin)),
      ],
    );
  }
}
