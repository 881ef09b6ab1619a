// The state that all views share. It is stored in the URL, so Back, reloading and links restore it.

import { report } from "./report.js";
import { formatState, parseState } from "./url_state.js";

// Settings with this prefix describe the selected function, and end with its selection.
export const FUNCTION_SETTING_PREFIX = "fn.";

export let state = parseState(location.hash, report);

/**
 * Apply `changes`, and notify the views. `settings` are merged, and an empty one is removed.
 * @param {Partial<State>} changes
 * @param {{transient?: boolean}} options A transient change adds no history entry.
 */
export function updateState(changes, { transient = false } = {}) {
  const previousFragment = formatState(state, report);
  const keepsFunction = changes.fn === undefined || changes.fn === state.fn;
  const keptSettings = Object.entries(state.settings).filter(
    ([name]) => keepsFunction || !name.startsWith(FUNCTION_SETTING_PREFIX),
  );
  const settings = { ...Object.fromEntries(keptSettings), ...changes.settings };
  state = { ...state, ...changes, settings };
  const fragment = formatState(state, report);
  if (fragment === previousFragment) return;
  try {
    history[transient ? "replaceState" : "pushState"](null, "", fragment);
  } catch {
    // A sandboxed preview has no history, and browsers limit the rate. The page works without it.
  }
  dispatchEvent(new Event("statechange"));
}

/** @type {(name: string) => string} */
export const getSetting = (name) => state.settings[name] ?? "";

/**
 * Select the time range from `start` to `end`, rounded to what the samples resolve.
 * @param {number} start
 * @param {number} end
 * @param {{transient?: boolean}} [options]
 */
export function selectTimeRange(start, end, options) {
  const { timeline } = report;
  if (!timeline) return;
  /** @param {number} time */
  const roundTime = (time) => Math.round(time / timeline.resolution) * timeline.resolution;
  const first = Math.max(0, roundTime(start));
  const last = Math.max(roundTime(end), first + timeline.resolution);
  const isComplete = first <= timeline.start && last >= timeline.end;
  updateState({ time: isComplete ? null : [first, last] }, options);
}

addEventListener("popstate", () => {
  state = parseState(location.hash, report);
  dispatchEvent(new Event("statechange"));
});
