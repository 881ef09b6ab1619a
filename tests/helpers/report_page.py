"""Reading a report through its DOM in any browser, and reading the data in its file."""

import base64
import json
import re
import zlib

from proftools.model.units import compute_percentage
from tests.helpers.commands import save_to_path

_WAIT_FOR_TABS = """async () => {
  while (!document.querySelector("[role=tab][aria-selected=true]")) {
    await new Promise((resolve) => setTimeout(resolve, 10));
  }
}"""
# Only the visible rows exist, so a table is read while it is scrolled.
_READ_ROWS = """(id) => {
  const grid = document.querySelector(`#${id} .grid`);
  const rows = new Map(), initialTop = grid.scrollTop;
  const titles = [...grid.querySelectorAll("[role=columnheader]")].map((cell) => cell.textContent);
  for (let top = 0; top < grid.scrollHeight; top += grid.clientHeight) {
    grid.scrollTop = top;
    grid.dispatchEvent(new Event("scroll"));
    for (const row of grid.querySelectorAll(".rows .row")) {
      const cells = [...row.children].map((cell, index) => [titles[index], cell.textContent]);
      rows.set(+row.dataset.index, {
        ...Object.fromEntries(cells),
        name: row.querySelector(".cell.name")?.title.split("\\n")[0] ?? null,
        depth: row.ariaLevel && row.ariaLevel - 1,
      });
    }
  }
  grid.scrollTop = initialTop;
  grid.dispatchEvent(new Event("scroll"));
  return [...rows].sort((a, b) => a[0] - b[0]).map(([, row]) => row);
}"""
_EXPAND_TREE = """([id, maxDepth]) => {
  const grid = document.querySelector(`#${id} .grid`);
  const pressKey = (key) => grid.dispatchEvent(new KeyboardEvent("keydown", { key }));
  const getRow = () => grid.querySelector("[aria-selected=true]");
  pressKey("Home");
  for (let previous = null; getRow() && getRow().id !== previous; pressKey("ArrowDown")) {
    previous = getRow().id;
    const shouldExpand = getRow().ariaLevel <= maxDepth;
    if (getRow().ariaExpanded === `${!shouldExpand}`) pressKey("Enter");
  }
}"""


def open_report(page, directory, profile, *thresholds, **options):
    """Save the report of `profile` in `directory`, open it in `page`, and return its path."""
    path = directory / "report.html"
    save_to_path(profile, path, None, *thresholds, **options)
    return open_file(page, path)


def open_file(page, path, fragment=""):
    page.goto("about:blank")
    page.goto(path.as_uri() + fragment)
    wait_for_report(page)
    return path


def wait_for_report(page):
    page.evaluate(_WAIT_FOR_TABS)


def show_view(page, view):
    page.evaluate("(view) => document.getElementById(`tab-${view}`).click()", view)


def get_texts(page, selector):
    return page.evaluate(
        "(selector) => [...document.querySelectorAll(selector)].map((node) => node.textContent)",
        selector,
    )


def get_tab_titles(page):
    return get_texts(page, "[role=tab]:not([hidden])")


def get_rows(page, pane):
    """Return each row of `pane` by its column titles, with the full `name` and the `depth`."""
    return page.evaluate(_READ_ROWS, pane)


def locate_row(page, pane, name):
    return page.locator(f"#{pane} .rows .row").filter(has=page.get_by_text(name, exact=True)).first


def get_selected_name(page):
    names = get_texts(page, "#selected .name")
    return names[0] if names else None


def expand_tree(page, pane, max_depth=1000):
    """Expand the tree in `pane` by keyboard, so that it shows the levels up to `max_depth`."""
    page.evaluate(_EXPAND_TREE, [pane, max_depth])


def format_percent(weight, total):
    """Format `weight` as the page formats a percentage of `total`."""
    if weight is None:
        return "–"
    value = compute_percentage(weight, total)
    return "<0.01%" if 0 < value < 0.005 else f"{value:.2f}%"


def extract_report_data(html):
    """Return the JSON part of the data in the report `html`."""
    encoded = re.search(rb'<script id="description"[^>]*>([^<]*)', html)[1]
    return json.loads(zlib.decompress(base64.b64decode(encoded)))


def extract_report_text(html):
    """Return all the text in the report `html`, with its data decoded."""
    markup = re.sub(rb'(<script id="(?:description|columns)"[^>]*>)[^<]*', rb"\1", html)
    return markup.decode() + json.dumps(extract_report_data(html), ensure_ascii=False)
