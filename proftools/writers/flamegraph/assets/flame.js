// Zoom, search and the status line of the SVG flame graph.

import { formatPercent } from "../../common/assets/format.js";
import { abbreviateName, fitLabel } from "../../common/assets/labels.js";
import { decodePayload } from "../../common/assets/payload.js";
import { SearchIndex } from "../../common/assets/search.js";
import { findMatchingPaths } from "./path_search.js";
/** @import { WeightedPaths } from "./path_search.js" */
/** @import { SearchEntry } from "../../common/assets/search.js" */

/**
 * The result of `_build_script_data` in svg.py.
 * @typedef {object} FlameData
 * @property {Record<number, string[]>} names The abbreviations of each drawn label.
 * @property {number[]} rectangles The label, depth, start and weight of each frame.
 * @property {number[]} rowOffsets The distance of each row from the root.
 * @property {{description: string, columns: string}} searchPayload
 * @property {[title: string, column: number, total: number][]} searchTotals
 * @property {number} fullWidthWeight
 * @property {string} nameType
 * @property {boolean} inverted
 * @property {Record<"width" | "height" | "top" | "bottom" | "margin" | "padding" | "rowHeight" | "fontSize" | "columnWidth", number>} geometry
 */

// These characters take two columns, as does a surrogate pair.
const WIDE_CHARACTERS = /[\u2026\u1100-\u115f\u2e80-\ud7af\uf900-\ufaff\uff01-\uff60]/g;
const MIN_MARKER_WIDTH = 2;
// More markers than this are drawn at half that width, so that they do not cover the graph.
const MAX_WIDE_MARKERS = 300;
const MIN_STATUS_NAME_LENGTH = 12;

/** @type {(text: string) => number} */
const countColumns = (text) => text.length + (text.match(WIDE_CHARACTERS) ?? []).length;

/** @param {string} id */
function getById(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`no element has the id ${id}`);
  return element;
}

/**
 * @param {Element | null} element
 * @param {Record<string, string | number>} attributes
 */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element?.setAttribute(name, `${value}`);
}

/** @param {FlameData} data */
export function startFlameGraph(data) {
  const svg = document.documentElement;
  const { width, top, bottom, margin, padding, rowHeight, fontSize, columnWidth } = data.geometry;
  const availableWidth = width - 2 * margin;
  const frames = Array.from(getById("frames").children, (element, index) => {
    const [label, depth, start, weight] = data.rectangles.slice(4 * index, 4 * index + 4);
    // The children before a zoom changed them.
    const originalChildren = /** @type {Node[] | null} */ (null);
    return { element, label, depth, start, weight, originalChildren };
  });
  /** @typedef {(typeof frames)[number]} FlameFrame */
  const frameByElement = new Map(frames.map((frame) => [frame.element, frame]));
  /** @type {FlameFrame | undefined} */
  let zoomedFrame;
  /** @type {FlameFrame | undefined} */
  let hoveredFrame;
  let height = data.geometry.height;
  let query = "";
  let ignoreCase = false;
  /** @type {ReturnType<typeof findMatchingPaths>["ranges"]} */
  let matchingRanges = [];
  /** @type {Promise<{index: SearchIndex, paths: WeightedPaths}> | undefined} */
  let searchData;

  /** @param {Event} event */
  function findFrame({ target }) {
    const element = target instanceof Element ? target.closest("#frames > *") : null;
    return element ? frameByElement.get(element) : undefined;
  }

  /**
   * Return the y and the height of the row at `depth`. Only a zoom gives all rows full height.
   * @param {number} depth
   */
  function getRowGeometry(depth) {
    const [near, far] = [depth, depth + 1].map((row) =>
      zoomedFrame ? row * rowHeight : data.rowOffsets[row],
    );
    return { y: data.inverted ? top + near : height - bottom - far, height: far - near };
  }

  /**
   * @param {FlameFrame} frame
   * @param {number} x
   * @param {number} frameWidth
   */
  function drawFrame(frame, x, frameWidth) {
    const { element } = frame;
    const { y } = getRowGeometry(frame.depth);
    frame.originalChildren ??= Array.from(element.children, (child) => child.cloneNode(true));
    setAttributes(element.querySelector("rect"), {
      x,
      y,
      width: frameWidth,
      height: rowHeight - 1,
    });
    const text =
      element.querySelector("text") ??
      element.appendChild(document.createElementNS(svg.namespaceURI, "text"));
    setAttributes(text, { x: x + padding, y: y + (rowHeight - 1) / 2 + fontSize * 0.35 });
    const maxColumns = (frameWidth - 2 * padding) / columnWidth;
    text.textContent = fitLabel(
      data.names[frame.label],
      maxColumns,
      (label) => countColumns(label) <= maxColumns,
    );
  }

  /** @param {number} newHeight */
  function resizeImage(newHeight) {
    const growth = newHeight - height;
    height = newHeight;
    setAttributes(svg, { height, viewBox: `0 0 ${width} ${height}` });
    if (!data.inverted) scrollBy(0, growth);
    setAttributes(getById("unzoom"), { visibility: zoomedFrame ? "visible" : "hidden" });
    positionFooter();
    drawMatchMarkers();
  }

  /** Keep the status line at the bottom of the window while the image extends below it. */
  function positionFooter() {
    const bounds = svg.getBoundingClientRect();
    const hiddenHeight = Math.max(0, ((bounds.bottom - innerHeight) * height) / bounds.height) || 0;
    setAttributes(getById("footer"), {
      transform: `translate(0 ${height - data.geometry.height - hiddenHeight})`,
    });
  }

  function resetZoom() {
    zoomedFrame = undefined;
    for (const frame of frames) {
      frame.element.classList.remove("hidden", "ancestor");
      if (frame.originalChildren) frame.element.replaceChildren(...frame.originalChildren);
      frame.originalChildren = null;
    }
    resizeImage(data.geometry.height);
  }

  /** @param {FlameFrame} target */
  function zoomToFrame(target) {
    if (target.depth === 0) return resetZoom();
    /** @type {(outer: FlameFrame, inner: FlameFrame) => boolean} */
    const containsFrame = (outer, inner) => {
      const middle = inner.start + inner.weight / 2;
      return (
        outer.depth <= inner.depth && outer.start < middle && middle < outer.start + outer.weight
      );
    };
    zoomedFrame = target;
    const visibleFrames = frames.filter(
      (frame) => containsFrame(target, frame) || containsFrame(frame, target),
    );
    const rowCount = visibleFrames[visibleFrames.length - 1].depth + 1;
    resizeImage(Math.max(data.geometry.height, top + rowCount * rowHeight + bottom));
    const scale = availableWidth / target.weight;
    for (const frame of frames) frame.element.classList.add("hidden");
    for (const frame of visibleFrames) {
      const isAncestor = frame.depth < target.depth;
      const { start, weight } = isAncestor ? target : frame;
      frame.element.classList.remove("hidden");
      frame.element.classList.toggle("ancestor", isAncestor);
      drawFrame(frame, margin + (start - target.start) * scale, weight * scale);
    }
  }

  /** Mark the matches that are too narrow to see, or that have no rectangle. */
  function drawMatchMarkers() {
    const [viewStart, viewWeight] = zoomedFrame
      ? [zoomedFrame.start, zoomedFrame.weight]
      : [0, data.fullWidthWeight];
    const scale = availableWidth / viewWeight;
    const maxDepth = data.rowOffsets.length - 2;
    const markers = new Set();
    const minSize = MIN_MARKER_WIDTH / (matchingRanges.length > MAX_WIDE_MARKERS ? 2 : 1);
    for (const { start, end, depth } of matchingRanges) {
      if (end <= viewStart || start >= viewStart + viewWeight) continue;
      const markerWidth = (end - start) * scale;
      if (markerWidth >= MIN_MARKER_WIDTH && end - start >= minDrawnWeight) continue;
      const row = getRowGeometry(Math.min(depth, maxDepth));
      const x = Math.round(margin + (start - viewStart) * scale);
      const size = Math.max(minSize, Math.round(markerWidth));
      markers.add(`M${x} ${row.y}h${size}v${Math.max(MIN_MARKER_WIDTH, row.height - 1)}h-${size}z`);
    }
    setAttributes(getById("markers"), { d: [...markers].join("") });
  }
  const minDrawnWeight =
    frames.reduce((min, { weight }) => Math.min(min, weight), Infinity) * (1 - 1e-9);

  /** Show the hovered frame in the width that the search result leaves, with its costs intact. */
  function renderStatusLine() {
    const title = hoveredFrame?.element.querySelector("title")?.textContent ?? "";
    const abbreviations = hoveredFrame ? data.names[hoveredFrame.label] : [""];
    // A custom title does not start with the name.
    const [names, costs] = title.startsWith(abbreviations[0])
      ? [abbreviations, title.slice(abbreviations[0].length)]
      : [[title], ""];
    /** @param {string} id */
    const measureText = (id) => getById(id).getBoundingClientRect().width;
    const details = getById("details");
    const maxWidth =
      ((availableWidth - 2 * fontSize) * svg.getBoundingClientRect().width) / width -
      measureText("matched");
    let maxLength = availableWidth / columnWidth;
    do {
      details.textContent = title && `${data.nameType} ${abbreviateName(names, maxLength)}${costs}`;
      maxLength *= 0.9;
    } while (measureText("details") > maxWidth && maxLength > MIN_STATUS_NAME_LENGTH);
  }

  async function loadSearchData() {
    /** @type {{labels: number[], names: string[], searchPaths: string[][], paths: WeightedPaths}} */
    const { labels, names, searchPaths, paths } = await decodePayload(data.searchPayload);
    /** @type {SearchEntry[]} */
    const entries = Array.from({ length: (labels.at(-1) ?? 0) + 1 }, () => ({
      names: [],
      paths: [],
    }));
    labels.forEach(
      (label, index) =>
        (entries[label] = {
          names: data.names[label] ?? [names[index]],
          paths: searchPaths[index],
        }),
    );
    return { index: new SearchIndex(entries), paths };
  }

  /** @param {string} text */
  async function runSearch(text) {
    query = text;
    const { index, paths } = await (searchData ??= loadSearchData());
    const mask = query ? index.findMatches(query, { ignoreCase }) : new Uint8Array();
    for (const { element, label, depth } of frames)
      element.classList.toggle("match", depth > 0 && Boolean(mask[label]));
    const { sums, ranges } = findMatchingPaths(paths, mask);
    matchingRanges = ranges;
    const percentages = data.searchTotals.map(([title, column, total]) =>
      `${formatPercent(sums[column], total)} ${title}`.trim(),
    );
    getById("matched").textContent = query ? `Matched: ${percentages.join(", ")}` : "";
    getById("search").textContent = query ? "Reset Search" : "Search";
    drawMatchMarkers();
    renderStatusLine();
  }

  const promptForSearch = () =>
    runSearch(
      prompt("Search for part of a name, module or file, or a regular expression", query) ?? query,
    );
  /** @type {Record<string, (() => unknown) | undefined>} By the id of the button. */
  const actions = {
    unzoom: resetZoom,
    search: () => (query ? runSearch("") : promptForSearch()),
    ignorecase: () => {
      ignoreCase = getById("ignorecase").classList.toggle("on");
      runSearch(query);
    },
  };
  /** @param {Event} event */
  const runButtonAction = ({ target }) => target instanceof Element && actions[target.id]?.();

  svg.addEventListener("click", (event) => {
    const frame = findFrame(event);
    if (!frame) runButtonAction(event);
    else if (!frame.element.hasAttribute("href")) zoomToFrame(frame);
  });
  svg.addEventListener("mouseover", (event) => {
    hoveredFrame = findFrame(event);
    renderStatusLine();
  });
  addEventListener("keydown", (event) => {
    const hasControl = event.ctrlKey || event.metaKey;
    if (event.key === "/" || event.key === "F3" || (hasControl && event.key === "f"))
      promptForSearch();
    else if (hasControl && event.key === "i") actions.ignorecase?.();
    else if (event.key === "Enter") runButtonAction(event);
    else if (event.key === "Escape") {
      if (query) runSearch("");
      resetZoom();
    } else return;
    event.preventDefault();
  });
  addEventListener("scroll", positionFooter);
  addEventListener("resize", positionFooter);

  for (const id of ["search", "ignorecase"]) setAttributes(getById(id), { visibility: "visible" });
  positionFooter();
  const initialQuery = new URLSearchParams(location.search).get("s");
  if (initialQuery) runSearch(initialQuery);
}
