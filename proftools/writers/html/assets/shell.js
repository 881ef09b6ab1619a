// The parts around the views that a report and a comparison share: tabs, search, theme and keys.

import {
  bindKeys,
  createElement,
  findEventTarget,
  getElement,
  hasModifier,
  preserveFocus,
} from "./dom.js";
import { getSearchIndex } from "./report.js";
import { state, updateState } from "./state.js";

/** @template Model */
export class Shell {
  #query = "";
  /** @type {Uint8Array | null} */
  #matches = null;
  /** @type {string[]} */
  #availableViews = [];
  #searchInput = /** @type {HTMLInputElement} */ (getElement("#search"));

  /**
   * @param {object} options
   * @param {Record<string, View<Model>>} options.views The first is the default.
   * @param {() => Model} options.getModel Returns what the views show in the current state.
   * @param {(model: Model) => void} options.renderControls
   * @param {(model: Model) => number[]} options.rankFunctions The order in which search prefers them.
   * @param {Record<string, () => void>} [options.shortcuts] Keys that work in every view.
   */
  constructor(options) {
    this.options = options;
  }

  start() {
    this.#createTabs();
    this.#bindSearch();
    this.#bindShortcuts();
    getElement("#loading").remove();
    getElement("#controls").hidden = false;
    addEventListener("statechange", () => this.#render());
    const darkPreference = matchMedia("(prefers-color-scheme: dark)");
    darkPreference.onchange = () => this.#setTheme(darkPreference.matches ? "dark" : "light");
    getElement("#theme").onclick = () =>
      this.#setTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark");
    this.#setTheme(darkPreference.matches ? "dark" : "light");
  }

  /** @param {"light" | "dark"} theme */
  #setTheme(theme) {
    document.documentElement.dataset.theme = theme;
    getElement("#theme").textContent = theme === "dark" ? "Light theme" : "Dark theme";
    this.#render();
  }

  #render() {
    const { views, getModel, renderControls } = this.options;
    const model = getModel();
    if (state.search !== this.#query) {
      this.#query = state.search;
      this.#matches = state.search ? getSearchIndex().findMatches(state.search) : null;
      if (this.#searchInput.value !== state.search) this.#searchInput.value = state.search;
    }
    this.#availableViews = Object.keys(views).filter(
      (name) => views[name].isAvailable?.(model) ?? true,
    );
    const currentView = this.#availableViews.includes(state.view)
      ? state.view
      : this.#availableViews[0];
    const focusedSection = document.activeElement?.closest("section");
    for (const [name, view] of Object.entries(views)) {
      const tab = getElement(`#tab-${name}`);
      view.element.hidden = name !== currentView;
      tab.hidden = !this.#availableViews.includes(name);
      tab.tabIndex = name === currentView ? 0 : -1;
      tab.ariaSelected = `${name === currentView}`;
    }
    getElement("#hint").textContent = views[currentView].hint;
    renderControls(model);
    preserveFocus(() => views[currentView].render(model, this.#matches));
    if (focusedSection?.hidden) focusView();
  }

  #createTabs() {
    for (const [name, view] of Object.entries(this.options.views)) {
      const attributes = {
        id: `tab-${name}`,
        role: "tab",
        "aria-controls": name,
        onclick: () => updateState({ view: name }),
      };
      const tab = createElement("button", attributes, view.title);
      /** @param {number} step */
      const stepTab = (step) => {
        const names = this.#availableViews;
        const next = names[(names.indexOf(name) + step + names.length) % names.length];
        updateState({ view: next });
        getElement(`#tab-${next}`).focus();
      };
      bindKeys(tab, {
        ArrowLeft: () => stepTab(-1),
        ArrowRight: () => stepTab(1),
        ArrowDown: focusView,
      });
      getElement("nav").append(tab);
      Object.assign(view.element, { id: name, role: "tabpanel" }).setAttribute(
        "aria-labelledby",
        tab.id,
      );
      getElement("main").append(view.element);
    }
  }

  #bindSearch() {
    const input = this.#searchInput;
    // Only the first character of a search adds a history entry.
    input.oninput = () =>
      updateState({ search: input.value }, { transient: Boolean(state.search && input.value) });
    input.addEventListener("focus", getSearchIndex, { once: true });
    bindKeys(input, {
      Enter: () => {
        const { getModel, rankFunctions } = this.options;
        const candidates = rankFunctions(getModel()).filter((fn) => this.#matches?.[fn]);
        updateState({ fn: getSearchIndex().chooseBestMatch(state.search, candidates) ?? state.fn });
        focusView();
      },
      Escape: () => {
        updateState({ search: "" });
        focusView();
      },
    });
  }

  #bindShortcuts() {
    /** @type {Record<string, () => void>} */
    const shortcuts = { "/": () => this.#searchInput.select(), ...this.options.shortcuts };
    addEventListener("keydown", (event) => {
      if (hasModifier(event) || event.defaultPrevented || findEventTarget(event, "input, select"))
        return;
      const view = /^\d$/.test(event.key) && this.#availableViews[Number(event.key) - 1];
      if (view) {
        updateState({ view });
        focusView();
      } else if (Object.hasOwn(shortcuts, event.key)) {
        event.preventDefault();
        shortcuts[event.key]();
      }
    });
    // After a mouse click on a tab or a toolbar, keys act on the view. `detail` is 0 for Enter.
    addEventListener("click", (event) => {
      const isInBar = event
        .composedPath()
        .some((node) => node instanceof Element && node.matches(".bar"));
      if (event.detail && isInBar && !findEventTarget(event, "input, select, label, h1"))
        focusView();
    });
  }
}

function focusView() {
  const section = getElement("section:not([hidden])");
  const target = section.querySelector("[tabindex]") ?? section;
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}
