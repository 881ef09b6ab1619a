"""Measure the size of an HTML report, and how quickly Chromium opens it and responds.

prof-convert deep.data -o deep.html
python -m benchmarks.report_page deep.html
"""

import argparse
import shutil
from pathlib import Path
from statistics import median
from typing import NamedTuple

from playwright.sync_api import Browser, sync_playwright

MAX_MEGABYTES = 5
MAX_OPEN_MILLISECONDS = 1000
MAX_RESPONSE_MILLISECONDS = 100

# Each action renders synchronously. Reading a pixel then waits for the canvas to be drawn.
_PAGE_HELPERS = """
const find = (selector) => document.querySelector(selector);
const pressKey = (key, selector = "body") =>
  find(selector).dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
const search = (text) => {
  find("#search").value = text;
  find("#search").dispatchEvent(new Event("input"));
};
const waitForCanvas = () => find("#flame canvas").getContext("2d").getImageData(0, 0, 1, 1);
"""
_WAIT_FOR_FIRST_DRAW = """async () => {
  while (!document.querySelector("#flame-status span")) await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  return performance.now();
}"""


class Action(NamedTuple):
    """JavaScript statements that are timed, after `setup` has run."""

    name: str
    setup: str
    script: str


_MOVE_DOWN = 'for (let step = 0; step < 3; step++) pressKey("ArrowDown", "#flame .boxes");'
ACTIONS = (
    Action("search", 'find("#search").focus();', 'search("parse");'),
    Action("zoom", f'search(""); {_MOVE_DOWN}', 'pressKey("Enter", "#flame .boxes");'),
    Action("focus", 'pressKey("Escape", "#flame .boxes");', 'pressKey("f");'),
    Action("hide", 'pressKey("f");', 'pressKey("h");'),
    Action("fold recursion", 'pressKey("h");', 'pressKey("r");'),
    Action("undo", "", 'pressKey("u");'),
)


def measure_page(browser: Browser, path: Path) -> dict[str, tuple[float, float]]:
    """Open the flame graph of the report at `path` in a new page, and run each of `ACTIONS`.

    Return the elapsed time and the main thread's CPU time of each step, in milliseconds.
    """
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")

    def read_cpu_time() -> float:
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(1000 * float(row["value"]) for row in metrics if row["name"] == "ThreadTime")

    page.goto(f"{path.resolve().as_uri()}#view=flame")
    times = {"open": (page.evaluate(_WAIT_FOR_FIRST_DRAW), read_cpu_time())}
    for name, setup, script in ACTIONS:
        page.evaluate(f"() => {{ {_PAGE_HELPERS} {setup} waitForCanvas(); }}")
        page.evaluate(_WAIT_FOR_FIRST_DRAW)
        initial_cpu_time = read_cpu_time()
        elapsed = page.evaluate(
            f"() => {{ {_PAGE_HELPERS} const start = performance.now(); {script} "
            "waitForCanvas(); return performance.now() - start; }"
        )
        times[name] = elapsed, read_cpu_time() - initial_cpu_time
    page.close()
    return times


def main() -> None:
    """Print the median of each measurement beside its target."""
    parser = argparse.ArgumentParser(description="Measure an HTML report in Chromium.")
    parser.add_argument("report", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu"]
        )
        runs = [measure_page(browser, args.report) for _ in range(args.runs)]
    print(f"size: {args.report.stat().st_size / 1e6:.2f} MB (target {MAX_MEGABYTES} MB)")
    for name in runs[0]:
        elapsed, cpu_time = map(median, zip(*(run[name] for run in runs), strict=True))
        target = MAX_OPEN_MILLISECONDS if name == "open" else MAX_RESPONSE_MILLISECONDS
        print(f"{name}: {elapsed:.0f} ms, {cpu_time:.0f} ms of CPU (target {target} ms)")


if __name__ == "__main__":
    main()
