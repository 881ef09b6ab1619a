// The columns that several tables share.

import { formatCompact, formatNumber } from "../../common/assets/format.js";
import { createElement, setStyle } from "./dom.js";
import { fitName, getFullName, getModuleName, hasModules } from "./report.js";
import { updateState } from "./state.js";
/** @import { SampleSelection } from "./selection.js" */

const COST_DESCRIPTIONS = {
  self: "The cost of the function's own code",
  total: "The cost of the function and everything that it calls",
};
export const NO_SAMPLES_MESSAGE =
  "The selected thread, time range and transforms leave no samples.";

/** @type {(matches: Uint8Array | null) => string} */
export const getEmptyMessage = (matches) =>
  matches ? "No function matches the search." : NO_SAMPLES_MESSAGE;

/**
 * Create two columns for `field`: a percentage on a bar, and the absolute value.
 * @param {SampleSelection} selection
 * @param {"self" | "total"} field
 * @param {{maxCost?: number, prefix?: string}} options `maxCost` fills the bar.
 * @returns {Column<{self: number | null, total: number | null}>[]}
 */
export function createCostColumns(selection, field, options = {}) {
  const { scales, unitTitle, hasOnlyCalls } = selection.event;
  if (hasOnlyCalls) return [];
  const { maxCost = selection.total, prefix = field === "total" ? selection.totalPrefix : "" } =
    options;
  const title = field === "self" ? "Self" : "Total";
  return [
    {
      title: prefix + title,
      className: "number",
      description: COST_DESCRIPTIONS[field],
      getSortKey: (row) => row[field] ?? -1,
      renderCell: ({ [field]: cost }) => {
        if (cost === null) {
          return createElement(
            "div",
            { class: "muted", title: "Recursive: counted in the outer call" },
            "–",
          );
        }
        const cell = createElement(
          "div",
          { class: cost ? "percentage" : "muted" },
          selection.formatPercent(cost),
        );
        return setStyle(cell, { "--fraction": `${(100 * cost) / (maxCost || 1)}%` });
      },
    },
    {
      title: `${title} ${unitTitle}`,
      className: "number weight",
      renderCell: ({ [field]: cost }) => {
        if (!cost) return createElement("div");
        const text = scales.length > 1 ? selection.formatWeight(cost) : formatCompact(cost);
        return createElement("div", { class: "muted", title: selection.formatWeight(cost) }, text);
      },
    },
  ];
}

/**
 * Format calls as gprof does: 1+176 is 1 call from other functions and 176 recursive calls.
 * @param {CostRow} row
 * @param {(count: number) => string} format
 */
function formatCalls({ calls = null, recursiveCalls }, format) {
  if (recursiveCalls) return `${format(calls ?? 0)}+${format(recursiveCalls)}`;
  return calls === null ? "" : format(calls);
}

/**
 * Create the columns for call counts and cycles, if the profile has them.
 * @param {SampleSelection} selection
 * @returns {(Column<CostRow> | false)[]}
 */
export function createCallColumns(selection) {
  const { calls, recursiveCalls, cycles } = selection.costs;
  return [
    Boolean(calls) && {
      title: "Calls",
      className: recursiveCalls ? "number wide" : "number",
      description: "Calls from other functions, + calls that the function makes to itself",
      getSortKey: (row) => row.calls ?? -1,
      renderCell: (row) =>
        createElement(
          "div",
          { title: formatCalls(row, formatNumber) },
          formatCalls(row, formatCompact),
        ),
    },
    Boolean(cycles) && {
      title: "Cycle",
      className: "number narrow",
      description: "Functions with the same number are mutually recursive",
      getSortKey: ({ fn }) => selection.getCycle(fn) ?? -1,
      renderCell: ({ fn }) => createElement("div", {}, `${selection.getCycle(fn) ?? ""}`),
    },
  ];
}

/**
 * @param {number} maxLength
 * @returns {Column<{fn: number}>}
 */
export function createNameColumn(maxLength) {
  return {
    title: "Function",
    className: "name",
    getSortKey: ({ fn }) => getFullName(fn).toLowerCase(),
    renderCell: ({ fn }) =>
      createElement("div", { title: getFullName(fn) }, fitName(fn, maxLength)),
  };
}

/** @type {Column<{fn: number}> | false} */
export const MODULE_COLUMN = hasModules && {
  title: "Module",
  className: "module",
  getSortKey: ({ fn }) => getModuleName(fn),
  renderCell: ({ fn }) => createElement("div", { title: getModuleName(fn) }, getModuleName(fn)),
};

/**
 * Create a button that selects `fn`. A double click also opens the Functions view.
 * @param {number} fn
 * @param {number} maxLength
 */
export function createFunctionButton(fn, maxLength) {
  /** @param {MouseEvent} event */
  const onclick = (event) => updateState(event.detail > 1 ? { fn, view: "functions" } : { fn });
  const attributes = {
    class: "name",
    title: getFullName(fn),
    "data-key": `function ${fn}`,
    onclick,
  };
  return createElement("button", attributes, fitName(fn, maxLength));
}

/** @type {(fn: number) => HTMLElement} The name of `fn` for a status line. */
export const createNameLabel = (fn) =>
  createElement("span", { class: "name", title: getFullName(fn) }, fitName(fn, innerWidth / 16));
