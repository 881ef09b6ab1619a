// The time axis, and the selection of a time range, for the timeline and the stack chart.

import { clamp, formatSeconds } from "../../common/assets/format.js";
import { createDiv, createElement, setStyle, trackDrag } from "./dom.js";
import { report } from "./report.js";
import { selectTimeRange, state, updateState } from "./state.js";

const MAX_TICKS = 10;
const MIN_DRAG_DISTANCE = 4;

/** @type {Interval} */
export const RECORDING_RANGE = [report.timeline?.start ?? 0, report.timeline?.end ?? 1];

/**
 * Round `minStep` up to 1, 2 or 5 times a power of ten.
 * @param {number} minStep
 */
export function roundStep(minStep) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, minStep)));
  return power * ([1, 2, 5].find((digit) => power * digit >= minStep) ?? 10);
}

/** @param {Interval} range */
export function createTimeAxis([start, end]) {
  const step = roundStep((end - start) / MAX_TICKS);
  const ticks = [];
  for (let time = Math.ceil(start / step) * step; time < end - (end - start) * 0.04; time += step) {
    const left = `${(100 * (time - start)) / (end - start)}%`;
    ticks.push(setStyle(createElement("span", {}, formatSeconds(time)), { left }));
  }
  return createDiv("ticks", ticks);
}

/** An overlay on a plot of a time range, which shows a part of that range. */
export class TimeBrush {
  #brush = createDiv("brush");
  element = createDiv("overlay", this.#brush);
  /** The range that the plot shows. */
  range = RECORDING_RANGE;

  /** @param {Interval | null} highlightedRange */
  render(highlightedRange) {
    this.#brush.hidden = !highlightedRange;
    if (!highlightedRange) return;
    const [start, end] = this.range;
    const [left, right] = highlightedRange.map((time) =>
      clamp((100 * (time - start)) / (end - start), 0, 100),
    );
    setStyle(this.#brush, { left: `${left}%`, width: `${right - left}%` });
  }

  /**
   * Return the time under the pointer, rounded to about a pixel.
   * @param {MouseEvent} event
   */
  getTime({ clientX }) {
    const { left, width } = this.element.getBoundingClientRect();
    const [start, end] = this.range;
    const step = roundStep((end - start) / width / 2);
    const time = start + clamp((clientX - left) / width, 0, 1) * (end - start);
    return time >= end ? Math.ceil(end / step) * step : Math.round(time / step) * step;
  }

  /**
   * Select the range over which the pointer is dragged from `startEvent`.
   * @param {PointerEvent} startEvent
   * @param {(isDrag: boolean) => void} onEnd
   */
  startDrag(startEvent, onEnd) {
    const anchor = this.getTime(startEvent);
    /** @type {(event: PointerEvent) => Interval} */
    const getRange = (event) => [
      Math.min(anchor, this.getTime(event)),
      Math.max(anchor, this.getTime(event)),
    ];
    trackDrag(
      (event) => this.render(getRange(event)),
      (event) => {
        const isDrag =
          event.type === "pointerup" &&
          Math.abs(event.clientX - startEvent.clientX) >= MIN_DRAG_DISTANCE;
        if (isDrag) selectTimeRange(...getRange(event));
        onEnd(isDrag);
      },
    );
  }
}

/** Two fields with the bounds of the selected time range, in seconds as --time takes them. */
export class TimeRangeFields {
  /** @param {string} idPrefix */
  constructor(idPrefix) {
    this.inputs = ["start", "end"].map((bound) =>
      createElement("input", {
        id: `${idPrefix}-${bound}`,
        type: "number",
        min: 0,
        step: "any",
        onchange: () => this.#applyInputs(),
      }),
    );
    this.elements = [
      createElement("label", {}, "From ", this.inputs[0]),
      createElement("label", {}, "to ", this.inputs[1], " s"),
    ];
  }

  #applyInputs() {
    const [start, end] = this.inputs.map(({ valueAsNumber }) => valueAsNumber * 1e9);
    if (start < end) selectTimeRange(start, end);
    else if (Number.isNaN(start + end)) updateState({ time: null });
    this.render();
  }

  render() {
    (state.time ?? RECORDING_RANGE).forEach(
      (time, index) => (this.inputs[index].value = formatSeconds(time).replace(" s", "")),
    );
  }
}
