// DOM helpers. Text from a profile enters the page only as text nodes and attribute values.

/**
 * @typedef {Node | string | false | null | undefined} Child
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes
 */

/** @param {string} selector */
export function getElement(selector) {
  const element = document.querySelector(selector);
  if (!(element instanceof HTMLElement)) throw new Error(`no element matches ${selector}`);
  return element;
}

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes A function is a listener, such as `onclick`.
 * @param {(Child | Child[])[]} children
 */
function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== null && value !== undefined) element.setAttribute(name, `${value}`);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function createElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return populateElement(element, attributes, children);
}

/** @type {(className: string, ...children: (Child | Child[])[]) => HTMLDivElement} */
export const createDiv = (className, ...children) =>
  createElement("div", { class: className }, ...children);

/** @type {(text: string) => HTMLElement} */
export const createMutedText = (text) => createElement("span", { class: "muted" }, text);

/** @type {(id: string, text: string, onclick: () => void, title?: string) => HTMLButtonElement} */
export const createButton = (id, text, onclick, title) =>
  createElement("button", { id, onclick, title }, text);

/**
 * @param {Element} element
 * @param {(Child | Child[])[]} children
 */
export function setChildren(element, ...children) {
  element.replaceChildren();
  populateElement(element, {}, children);
}

/**
 * Set CSS `properties`. The content security policy forbids style attributes.
 * @template {HTMLElement} T
 * @param {T} element
 * @param {Record<string, string>} properties
 */
export function setStyle(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
  return element;
}

/** @type {(event: KeyboardEvent) => boolean} */
export const hasModifier = (event) => event.altKey || event.ctrlKey || event.metaKey;

/**
 * Run the entry of `actions` that is named after a pressed key. Alt+Left and other
 * combinations remain the browser's.
 * @param {HTMLElement} element
 * @param {Record<string, () => unknown>} actions
 */
export function bindKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    if (event.target !== element || hasModifier(event) || !Object.hasOwn(actions, event.key))
      return;
    event.preventDefault();
    actions[event.key]();
  });
}

/**
 * Report the pointer events of a drag that has started.
 * @param {(event: PointerEvent) => void} onMove
 * @param {(event: PointerEvent) => void} onEnd
 */
export function trackDrag(onMove, onEnd) {
  const controller = new AbortController();
  const options = { signal: controller.signal };
  /** @param {PointerEvent} event */
  const finishDrag = (event) => {
    controller.abort();
    onEnd(event);
  };
  addEventListener("pointermove", onMove, options);
  addEventListener("pointerup", finishDrag, options);
  addEventListener("pointercancel", finishDrag, options);
}

/**
 * Call `render`, then focus the new element that has the `data-key` of the focused one.
 * @param {() => void} render
 */
export function preserveFocus(render) {
  const key = document.activeElement?.getAttribute("data-key");
  render();
  if (!key) return;
  const element = document.querySelector(`section:not([hidden]) [data-key="${CSS.escape(key)}"]`);
  if (element instanceof HTMLElement) element.focus({ preventScroll: true });
}

/** @type {(event: Event, selector: string) => Element | null} */
export const findEventTarget = (event, selector) =>
  event.target instanceof Element ? event.target.closest(selector) : null;
