// The first view: what was recorded, its quality, and the functions and modules with most cost.

import { formatCount } from "../../../common/assets/format.js";
import {
  MODULE_COLUMN,
  createCallColumns,
  createCostColumns,
  createFunctionButton,
  getEmptyMessage,
} from "../columns.js";
import { createDiv, createElement, setChildren } from "../dom.js";
import { createTable } from "../grid.js";
import { getFullName, getModuleName, hasModules, report } from "../report.js";
import { state } from "../state.js";
/** @import { Child } from "../dom.js" */
/** @import { SampleSelection } from "../selection.js" */

const MAX_SUMMARY_FUNCTIONS = 12;
const MAX_SUMMARY_MODULES = 6;

/** @type {(title: string, ...content: (Child | Child[])[]) => HTMLElement} */
const createGroup = (title, ...content) =>
  createElement("div", {}, createElement("h2", {}, title), ...content);

/** @type {(entry: [string, string]) => HTMLElement[]} */
const createDefinition = ([term, value]) => [
  createElement("dt", {}, term),
  createElement("dd", {}, value),
];

/** @implements {View<SampleSelection>} */
export class SummaryView {
  title = "Summary";
  hint = "Double-click a function for its callers and descendants · Number keys switch views";
  element = createElement("section", { tabindex: -1 });

  /** @type {View<SampleSelection>["render"]} */
  render(selection, matches) {
    const { statistics, notes, omissions, hasOnlyCalls } = selection.event;
    /** @type {[string, string][]} */
    const selectedCost = selection.isDefault
      ? []
      : [["Selected", selection.formatCost(selection.total)]];
    setChildren(this.element, [
      createElement(
        "dl",
        { class: "statistics" },
        [...selectedCost, ...statistics].map((entry) =>
          createElement("div", {}, createDefinition(entry)),
        ),
      ),
      notes.length > 0 &&
        createGroup(
          "Notes on this capture",
          notes.map((note) => createElement("p", { class: "notice" }, note)),
        ),
      createDiv("columns", [
        createGroup(
          hasOnlyCalls ? "Most called functions" : "Heaviest functions",
          createFunctionTable(selection, matches),
        ),
        createElement("div", {}, [
          hasModules && !hasOnlyCalls && createGroup("Modules", createModuleTable(selection)),
          createGroup(
            "Recording",
            createElement("dl", { class: "details" }, report.details.flatMap(createDefinition)),
          ),
        ]),
      ]),
      createGroup(
        "What this file contains and omits",
        createElement(
          "ul",
          {},
          omissions.map((text) => createElement("li", {}, text)),
        ),
      ),
    ]);
  }
}

/**
 * @param {SampleSelection} selection
 * @param {Uint8Array | null} matches
 */
function createFunctionTable(selection, matches) {
  /** @type {CostRow[]} */
  const rows = selection.functionRows
    .filter(({ fn }) => !matches || matches[fn])
    .slice(0, MAX_SUMMARY_FUNCTIONS);
  if (!rows.length) return createElement("p", { class: "empty" }, getEmptyMessage(matches));
  const maxCost = Math.max(...rows.map(({ total }) => total ?? 0));
  /** @type {(Column<CostRow> | false)[]} */
  const columns = [
    ...createCostColumns(selection, "self", { maxCost }),
    ...createCostColumns(selection, "total", { maxCost }).slice(0, 1),
    ...createCallColumns(selection),
    {
      title: "Function",
      className: "name",
      renderCell: ({ fn }) => createElement("div", {}, createFunctionButton(fn, 56)),
    },
    MODULE_COLUMN,
  ];
  return createTable(columns, rows, ({ fn }) => fn === state.fn);
}

/** @param {SampleSelection} selection */
function createModuleTable(selection) {
  /** @type {Map<string, number>} */
  const costByModule = new Map();
  selection.costs.self.forEach((self, fn) => {
    // Waits and the callees that a filter removed have no module, so their placeholder names them.
    const isPlaceholder = ["elided", "waiting"].includes(report.functions.kinds[fn]);
    const name = isPlaceholder ? getFullName(fn) : getModuleName(fn) || "no module";
    if (self) costByModule.set(name, (costByModule.get(name) ?? 0) + self);
  });
  const rows = [...costByModule]
    .map(([name, self]) => ({ name, self, total: null }))
    .sort((a, b) => b.self - a.self);
  if (rows.length > MAX_SUMMARY_MODULES) {
    const others = rows.splice(MAX_SUMMARY_MODULES - 1);
    rows.push({
      name: formatCount(others.length, "other"),
      self: others.reduce((sum, { self }) => sum + self, 0),
      total: null,
    });
  }
  /** @type {Column<(typeof rows)[number]>[]} */
  const columns = [
    ...createCostColumns(selection, "self"),
    {
      title: "Module",
      className: "name",
      renderCell: ({ name }) => createElement("div", { title: name }, name),
    },
  ];
  return createTable(columns, rows);
}
