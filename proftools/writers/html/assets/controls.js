// The controls that choose a report's selection: event, thread, label, time range and transforms.

import { formatCount, formatSeconds } from "../../common/assets/format.js";
import { createNameLabel } from "./columns.js";
import {
  createButton,
  createDiv,
  createElement,
  createMutedText,
  getElement,
  setChildren,
} from "./dom.js";
import { fitName, getModuleName, report } from "./report.js";
import { state, updateState } from "./state.js";
import { FOLD_RECURSION, MERGE_INLINED, parseTransform, toggleTransform } from "./transforms.js";
/** @import { SampleSelection } from "./selection.js" */

/** Each returns its transform in the current state, or null if it does not apply. */
const TRANSFORM_ACTIONS = [
  {
    id: "focus",
    key: "f",
    text: "Focus",
    description: "Keep the samples that contain the selected function, as --focus does",
    getTransform: () => (state.fn === null ? null : `focus:${state.fn}`),
  },
  {
    id: "hide",
    key: "h",
    text: "Hide",
    description: "Attribute the selected function's cost to its callers, as --hide does",
    getTransform: () => (state.fn === null ? null : `hide:${state.fn}`),
  },
  {
    id: "hide-module",
    key: "m",
    text: "Hide module",
    description: "Hide every function in the selected function's module",
    getTransform: () =>
      state.fn !== null && getModuleName(state.fn)
        ? `hide-module:${report.functions.module[state.fn]}`
        : null,
  },
  {
    id: FOLD_RECURSION,
    key: "r",
    text: "Fold recursion",
    description: "Keep one call of each function in a stack, as --fold-recursion does",
    getTransform: () => FOLD_RECURSION,
  },
  {
    id: MERGE_INLINED,
    key: "i",
    text: "Merge inlined",
    description: "Attribute inlined code to the function that contains it",
    getTransform: () => (report.frames.inlined.includes(1) ? MERGE_INLINED : null),
  },
];

/** @param {string} transform */
function describeTransform(transform) {
  const { kind, index } = parseTransform(transform);
  if (kind === "focus") return `Focus ${fitName(index, 30)}`;
  if (kind === "hide") return `Hide ${fitName(index, 30)}`;
  if (kind === "hide-module") return `Hide module ${report.modules[index]}`;
  return kind === FOLD_RECURSION ? "Recursion folded" : "Inlined frames merged";
}

/** @param {string | null} transform */
function applyToggle(transform) {
  if (transform && !report.events[state.event].arcs) {
    updateState({ transforms: toggleTransform(state.transforms, transform) });
  }
}

const undoTransform = () => updateState({ transforms: state.transforms.slice(0, -1) });

export const TRANSFORM_SHORTCUTS = {
  ...Object.fromEntries(
    TRANSFORM_ACTIONS.map(({ key, getTransform }) => [key, () => applyToggle(getTransform())]),
  ),
  u: undoTransform,
};

/**
 * @param {HTMLSelectElement} menu
 * @param {HTMLOptionElement[]} options
 * @param {string} value
 */
export function fillMenu(menu, options, value) {
  setChildren(menu, options);
  menu.value = value;
  if (menu.parentElement) menu.parentElement.hidden = options.length < 2;
}

export class SelectionControls {
  /** @type {SampleSelection | undefined} */
  #selection;
  #eventMenu = createElement("select", {
    id: "event",
    onchange: (event) => updateState({ event: Number(event.target.value) }),
  });
  #threadMenu = createElement("select", {
    id: "thread",
    onchange: (event) => updateState({ thread: event.target.value }),
  });
  #labelMenu = createElement("select", {
    id: "label",
    onchange: (event) => updateState({ label: event.target.value }),
  });
  #timeButton = createButton(
    "time-range",
    "",
    () => updateState({ time: null }),
    "Show the entire recording",
  );
  #totalLabel = createElement("span", { id: "selected-total", class: "muted name" });
  #breadcrumb = createElement("ol", { id: "breadcrumb", "aria-label": "Transforms" });
  #undoButton = createButton("undo", "Undo", undoTransform, "Remove the last transform (U)");
  #transformButtons = TRANSFORM_ACTIONS.map(({ id, key, text, description, getTransform }) =>
    createButton(
      id,
      text,
      () => applyToggle(getTransform()),
      `${description} (${key.toUpperCase()})`,
    ),
  );
  #transformBar = createDiv(
    "bar",
    createDiv("switch", this.#transformButtons),
    this.#breadcrumb,
    this.#undoButton,
  );

  constructor() {
    this.#timeButton.className = "chip";
    getElement("#controls").prepend(
      createElement("label", {}, "Event ", this.#eventMenu),
      createElement("label", {}, "Thread ", this.#threadMenu),
      createElement("label", {}, "Label ", this.#labelMenu),
      this.#timeButton,
      this.#totalLabel,
    );
    getElement("header").append(this.#transformBar);
  }

  /** @param {SampleSelection} selection */
  render(selection) {
    if (selection !== this.#selection) this.#renderCriteria(selection);
    this.#selection = selection;
    TRANSFORM_ACTIONS.forEach(({ getTransform }, index) => {
      const transform = getTransform();
      this.#transformButtons[index].disabled = !transform;
      this.#transformButtons[index].ariaPressed = `${state.transforms.includes(transform ?? "")}`;
    });
    setChildren(getElement("#selected"), describeSelectedFunction(selection));
  }

  /** @param {SampleSelection} selection */
  #renderCriteria(selection) {
    const { event, threadGroup } = selection;
    /** @type {(groups: ThreadGroup[], eligibleThreads: Set<number> | null) => HTMLOptionElement[]} */
    const createOptions = (groups, eligibleThreads) => {
      const totals = groups.length ? selection.sumThreadGroups(groups, eligibleThreads) : [];
      return groups.map(
        ({ key, label, depth }, index) =>
          new Option(
            `${"\u2003".repeat(depth)}${label} · ${selection.formatPercent(totals[index])}`,
            key,
          ),
      );
    };
    fillMenu(
      this.#eventMenu,
      report.events.map(({ name }, index) => new Option(name, `${index}`)),
      `${state.event}`,
    );
    const threadOptions =
      report.threadGroups.length > 1
        ? createOptions(report.threadGroups, selection.labeledThreads)
        : [];
    fillMenu(this.#threadMenu, [new Option("All threads", ""), ...threadOptions], state.thread);
    const labelOptions = createOptions(
      report.labelGroups,
      threadGroup ? new Set(threadGroup.threads) : null,
    );
    fillMenu(this.#labelMenu, [new Option("Any", ""), ...labelOptions], state.label);

    this.#timeButton.hidden = !state.time;
    this.#timeButton.textContent = `${state.time?.map(formatSeconds).join(" to ")} ✕`;
    let totalText = selection.formatWeight(event.total);
    if (!event.arcs && Math.abs(selection.total - event.total) > event.total * 1e-9) {
      totalText = `${selection.formatWeight(selection.total)} of ${totalText}`;
    }
    if (!event.hasOnlyCalls) totalText = `${event.name || "total"}: ${totalText}`;
    if (event.arcs) totalText += " · ≈ marks estimates from call counts";
    if (state.time && !selection.times)
      totalText += " · this event has no timestamps, so the time range does not apply";
    this.#totalLabel.textContent = totalText;

    // The filters of a profile without stacks are estimates, which only the commands compute.
    this.#transformBar.hidden = Boolean(event.arcs);
    this.#undoButton.disabled = !state.transforms.length;
    const items = state.transforms.map((transform) => {
      const attributes = {
        class: "chip",
        title: "Remove this transform",
        onclick: () => applyToggle(transform),
      };
      return createElement(
        "li",
        {},
        createElement("button", attributes, `${describeTransform(transform)} ✕`),
      );
    });
    setChildren(this.#breadcrumb, createElement("li", { class: "muted" }, "All stacks"), items);
  }
}

/** @param {SampleSelection} selection */
function describeSelectedFunction(selection) {
  const { fn } = state;
  if (fn === null) return [createMutedText("No function selected")];
  const { self, total, calls, recursiveCalls } = selection.costs;
  const parts = [];
  if (!selection.event.hasOnlyCalls) {
    parts.push(
      `total ${selection.totalPrefix}${selection.formatCost(total[fn] || 0)}`,
      `self ${selection.formatCost(self[fn] || 0)}`,
    );
  }
  if (calls && !Number.isNaN(calls[fn])) parts.push(formatCount(calls[fn], "call"));
  if (recursiveCalls?.[fn]) parts.push(formatCount(recursiveCalls[fn], "recursive call"));
  if (selection.getCycle(fn) !== null) parts.push(`in cycle ${selection.getCycle(fn)}`);
  const { frames } = report;
  if (
    state.transforms.includes(MERGE_INLINED) &&
    frames.fn.some((owner, frame) => owner === fn && frames.inlined[frame])
  ) {
    parts.push("without its inlined copies");
  }
  return [
    createNameLabel(fn),
    createMutedText(getModuleName(fn)),
    createElement("span", {}, parts.join(", ")),
  ];
}
