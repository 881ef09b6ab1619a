// A table or tree of any length. Only the visible rows exist in the DOM.

import { clamp } from "../../common/assets/format.js";
import {
  bindKeys,
  createDiv,
  createElement,
  createMutedText,
  findEventTarget,
  preserveFocus,
  setChildren,
  setStyle,
} from "./dom.js";
import { getSetting, updateState } from "./state.js";

const ROW_HEIGHT = 24;
const OVERSCAN_ROWS = 5;

/**
 * @template Row
 * @typedef {object} GridOptions
 * @property {(row: Row, options: {transient: boolean}) => void} [onMove] The cursor has moved.
 * @property {(row: Row) => void} [onActivate] Enter or a double click.
 * @property {(row: Row, event: MouseEvent) => boolean} [onPress] Returns whether it handled `event`.
 * @property {Record<string, (row: Row) => void>} [keys] Further keys, which act on the cursor's row.
 * @property {(row: Row) => Record<string, string | number | boolean | null>} [getRowAttributes]
 * @property {string} [role]
 */

/** @template Row */
export class Grid {
  /** @type {Column<Row>[]} */
  columns = [];
  /** @type {Row[]} */
  rows = [];
  /** @type {Row | undefined} */
  cursor;
  /** @type {Row[]} */
  #unsortedRows = [];
  #sortOrder = "";
  #heading = createElement("h2");
  #header = createElement("div", { class: "row head", role: "row" });
  #body = createElement("div", { class: "rows", role: "rowgroup" });
  #placeholder = createElement("p", { class: "empty" });

  /**
   * @param {string} id
   * @param {string} label
   * @param {GridOptions<Row>} options
   */
  constructor(id, label, options = {}) {
    this.id = id;
    this.options = options;
    this.scroller = createElement(
      "div",
      {
        class: "grid",
        role: options.role ?? "grid",
        tabindex: 0,
        "aria-label": label,
        onscroll: () => this.#renderRows(),
      },
      [this.#header, this.#body, this.#placeholder],
    );
    this.element = createElement("div", { id, class: "pane" }, this.#heading, this.scroller);
    new ResizeObserver(() => this.#renderRows()).observe(this.scroller);

    // Rows are replaced between the two presses of a double click, so `dblclick` may not fire.
    this.#body.addEventListener("mousedown", (event) => {
      const row = this.rows[Number(findEventTarget(event, ".row")?.getAttribute("data-index"))];
      if (!row || event.button) return;
      event.preventDefault();
      this.scroller.focus({ preventScroll: true });
      if (options.onPress?.(row, event)) return;
      if (event.detail === 2) options.onActivate?.(row);
      else this.moveCursor(row, { transient: false });
    });
    const getPageSize = () => Math.max(1, Math.floor(this.scroller.clientHeight / ROW_HEIGHT) - 2);
    const rowKeys = Object.entries({ Enter: options.onActivate, ...options.keys });
    bindKeys(this.scroller, {
      ArrowDown: () => this.stepCursor(1),
      ArrowUp: () => this.stepCursor(-1),
      PageDown: () => this.stepCursor(getPageSize()),
      PageUp: () => this.stepCursor(-getPageSize()),
      Home: () => this.stepCursor(-Infinity),
      End: () => this.stepCursor(Infinity),
      ...Object.fromEntries(
        rowKeys.map(([key, action]) => [key, () => this.cursor && action?.(this.cursor)]),
      ),
    });
  }

  /**
   * @param {string} title
   * @param {string} subtitle
   */
  setHeading(title, subtitle) {
    setChildren(this.#heading, title, " ", createMutedText(subtitle));
  }

  /** @param {number} width */
  setMinWidth(width) {
    for (const part of [this.#header, this.#body]) part.style.minWidth = `${width}px`;
  }

  /**
   * Show `rows`. They are sorted by the order in the page's state, or else by `defaultOrder`.
   * @param {(Column<Row> | false)[]} columns
   * @param {Row[]} rows
   * @param {string} emptyMessage
   * @param {string} defaultOrder A column title, after `-` if descending. Empty disables sorting.
   */
  render(columns, rows, emptyMessage, defaultOrder = "") {
    this.columns = columns.filter((column) => column !== false);
    this.#placeholder.textContent = emptyMessage;
    this.#placeholder.hidden = rows.length > 0;
    const storedOrder = getSetting(`sort.${this.id}`);
    const hasStoredColumn = this.columns.some(
      ({ title }) => title === storedOrder.replace(/^-/, ""),
    );
    const order = defaultOrder && hasStoredColumn ? storedOrder : defaultOrder;
    if (rows !== this.#unsortedRows || order !== this.#sortOrder) {
      const keepsCursor = order === this.#sortOrder && this.cursor && rows.includes(this.cursor);
      this.#unsortedRows = rows;
      this.#sortOrder = order;
      this.rows = this.#sortRows();
      if (!keepsCursor) {
        this.cursor = undefined;
        this.scroller.scrollTo(0, 0);
      }
    }
    preserveFocus(() =>
      setChildren(
        this.#header,
        this.columns.map((column) => this.#createHeader(column)),
      ),
    );
    this.scroller.setAttribute("aria-rowcount", `${this.rows.length + 1}`);
    this.#body.style.height = `${this.rows.length * ROW_HEIGHT}px`;
    this.#renderRows();
  }

  #sortRows() {
    const sortTitle = this.#sortOrder.replace(/^-/, "");
    const getSortKey = this.columns.find(({ title }) => title === sortTitle)?.getSortKey;
    if (!getSortKey) return this.#unsortedRows;
    const sign = this.#sortOrder.startsWith("-") ? -1 : 1;
    return this.#unsortedRows
      .map((row) => ({ key: getSortKey(row), row }))
      .sort((a, b) => sign * (Number(a.key > b.key) - Number(a.key < b.key)))
      .map(({ row }) => row);
  }

  /** @param {Column<Row>} column */
  #createHeader(column) {
    const { title, className, description, getSortKey } = column;
    const direction = { [title]: "ascending", [`-${title}`]: "descending" }[this.#sortOrder];
    const onclick = () => {
      const isDescending = direction ? direction === "ascending" : className.includes("number");
      updateState({ settings: { [`sort.${this.id}`]: isDescending ? `-${title}` : title } });
    };
    const isSortable = getSortKey && this.#sortOrder;
    const header = createElement(
      "div",
      { role: "columnheader", title: description, "aria-sort": title ? direction : null },
      isSortable
        ? createElement("button", { onclick, "data-key": `${this.id} ${title}` }, title)
        : title,
    );
    return applyColumnStyle(header, column);
  }

  /** @param {number} distance */
  stepCursor(distance) {
    const index = (this.cursor ? this.rows.indexOf(this.cursor) : -1) + distance;
    this.moveCursor(this.rows[clamp(index, 0, this.rows.length - 1)], { transient: true });
  }

  /**
   * @param {Row | undefined} row
   * @param {{transient: boolean}} options
   */
  moveCursor(row, options) {
    if (!row) return;
    this.setCursor(row);
    this.options.onMove?.(row, options);
  }

  /**
   * Put the cursor on `row`, and scroll it into view with `margin` rows below it.
   * @param {Row | undefined} row
   */
  setCursor(row, margin = 0) {
    if (row === this.cursor) return;
    this.cursor = row;
    if (row) {
      const top = this.rows.indexOf(row) * ROW_HEIGHT;
      const minTop = Math.min(top, top + (2 + margin) * ROW_HEIGHT - this.scroller.clientHeight);
      this.scroller.scrollTop = clamp(this.scroller.scrollTop, minTop, top);
    }
    this.#renderRows();
  }

  #renderRows() {
    const { scrollTop, scrollLeft, clientWidth, clientHeight } = this.scroller;
    setStyle(this.#body, { "--visible-end": `${scrollLeft + clientWidth}px` });
    const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - OVERSCAN_ROWS);
    const visibleRows = this.rows.slice(
      first,
      first + clientHeight / ROW_HEIGHT + 2 * OVERSCAN_ROWS,
    );
    this.scroller.removeAttribute("aria-activedescendant");
    setChildren(
      this.#body,
      visibleRows.map((row, offset) => this.#createRow(row, first + offset)),
    );
  }

  /**
   * @param {Row} row
   * @param {number} index
   */
  #createRow(row, index) {
    const id = `${this.id}-${index}`;
    if (row === this.cursor) this.scroller.setAttribute("aria-activedescendant", id);
    const attributes = {
      id,
      class: "row",
      role: "row",
      "data-index": index,
      "aria-rowindex": index + 2,
      "aria-selected": row === this.cursor,
      ...this.options.getRowAttributes?.(row),
    };
    const element = createElement("div", attributes, createCells(this.columns, row));
    return setStyle(element, { top: `${index * ROW_HEIGHT}px` });
  }
}

/**
 * @template Row
 * @param {HTMLElement} cell
 * @param {Column<Row>} column
 */
function applyColumnStyle(cell, { className, width }) {
  cell.classList.add("cell", ...className.split(" "));
  return width ? setStyle(cell, { width: `${width}px` }) : cell;
}

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row} row
 */
function createCells(columns, row, role = "gridcell") {
  return columns.map((column) =>
    Object.assign(applyColumnStyle(column.renderCell(row), column), { role }),
  );
}

/**
 * Create a short table that does not scroll or sort.
 * @template Row
 * @param {(Column<Row> | false)[]} optionalColumns
 * @param {Row[]} rows
 * @param {(row: Row) => boolean} isSelected
 */
export function createTable(optionalColumns, rows, isSelected = () => false) {
  const columns = optionalColumns.filter((column) => column !== false);
  const headers = columns.map((column) =>
    applyColumnStyle(
      createElement("div", { role: "columnheader", title: column.description }, column.title),
      column,
    ),
  );
  const table = createDiv(
    "table",
    createElement("div", { class: "row head", role: "row" }, headers),
    rows.map((row) =>
      createElement(
        "div",
        { class: isSelected(row) ? "row selected" : "row", role: "row" },
        createCells(columns, row, "cell"),
      ),
    ),
  );
  return Object.assign(table, { role: "table" });
}
