// Conversion between the state of a page and the fragment of its URL.

import { isValidTransform } from "./transforms.js";

/**
 * Parse `fragment`. A missing or invalid field gets its default value.
 * @param {string} fragment
 * @param {Report} report
 * @returns {State}
 */
export function parseState(fragment, report) {
  const { view, event, thread, label, time, transforms, fn, search, ...settings } =
    Object.fromEntries(new URLSearchParams(fragment.replace(/^#/, "")));
  /** @type {(text: string | undefined, count: number) => number | null} */
  const parseIndex = (text = "", count) => (/^\d+$/.test(text) && +text < count ? +text : null);
  const [start, end] = (time ?? "").split("-").map((seconds) => Math.round(+seconds * 1e9));
  return {
    view: view ?? "",
    event: parseIndex(event, report.events.length) ?? report.defaultEvent,
    thread: report.threadGroups.some(({ key }) => key === thread) ? thread : "",
    label: report.labelGroups.some(({ key }) => key === label) ? label : "",
    time: report.timeline && start < end && Number.isFinite(end) ? [start, end] : null,
    transforms:
      transforms?.split(",").filter((transform) => isValidTransform(transform, report)) ??
      report.defaultTransforms,
    fn: parseIndex(fn, report.functions.names.length),
    search: search ?? "",
    settings,
  };
}

/**
 * Format `state` as a URL fragment, without the fields that have their default value.
 * @param {State} state
 * @param {Report} report
 */
export function formatState(state, report) {
  const { settings, time, event, transforms, fn, ...textFields } = state;
  const fields = new URLSearchParams(
    Object.entries({ ...textFields, ...settings }).filter(([, value]) => value),
  );
  if (event !== report.defaultEvent) fields.set("event", `${event}`);
  if (fn !== null) fields.set("fn", `${fn}`);
  if (time)
    fields.set(
      "time",
      time.map((bound) => (bound / 1e9).toFixed(9).replace(/\.?0+$/, "")).join("-"),
    );
  if (`${transforms}` !== `${report.defaultTransforms}`) fields.set("transforms", `${transforms}`);
  fields.sort();
  return `#${fields}`.replaceAll("%3A", ":").replaceAll("%2C", ",");
}
