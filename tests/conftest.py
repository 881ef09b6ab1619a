import signal

import pytest
from hypothesis import settings
lazy from playwright.sync_api import sync_playwright

from tests.helpers.commands import current_test, require_programs

MARKED_DIRECTORIES = ("browser", "docs", "fuzz", "integration", "record")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A run in the background ignores these, and the programs that tests start would inherit that.
for name in ("SIGINT", "SIGQUIT", "SIGHUP"):
    number = getattr(signal, name, None)
    if number and signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(items):
    """Give each test in one of `MARKED_DIRECTORIES` the marker of that name."""
    for item in items:
        if item.path.parent.name in MARKED_DIRECTORIES:
            item.add_marker(item.path.parent.name)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Tell the helpers whether `item` is a unit test, before its fixtures run."""
    current_test.is_unit = not any(map(item.get_closest_marker, MARKED_DIRECTORIES))


@pytest.fixture(scope="session")
def browser():
    chromium = require_programs("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu"], timeout=300_000
        )
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """Provide a page in Chromium. Any error in its console fails the test."""
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    # Only a failing test waits this long, and a busy machine does not make one fail.
    page.set_default_timeout(300_000)
    errors = []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda line: errors.append(line.text) if line.type == "error" else None)
    yield page
    page.close()
    assert errors == []


@pytest.fixture
def temporary_working_directory(tmp_path, monkeypatch):
    """Make `tmp_path` the working directory."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def build_id_cache(tmp_path, monkeypatch):
    """Replace perf's build id cache with a directory in `tmp_path`, and return its path."""
    monkeypatch.setenv("PERF_BUILDID_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
