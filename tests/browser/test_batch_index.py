"""The index page of a batch, in a browser."""

from pathlib import Path

import pytest

from tests.helpers.batch_files import (
    STACKS,
    SYSCAP,
    convert_to_site,
    write_files,
)
from tests.helpers.commands import run_command

pytestmark = pytest.mark.usefixtures("temporary_working_directory")


def test_index_links_outputs_and_escapes_names(page):
    name = "<img src=x onerror=alert(1)> #1 100%"
    write_files({f"in/{name}": STACKS, f"in/{name}.bad": SYSCAP[:99]})
    convert_to_site("in", "flame")
    page.goto(Path("site/index.html").resolve().as_uri())
    assert page.locator("img").count() == 0
    assert f"in/{name}.bad is truncated at byte 99" in page.locator(".failed").inner_text()
    page.get_by_role("link", name="flame").click()
    page.wait_for_url("**/*.flame.svg")
    assert "render" in page.content()


def test_index_marks_capture_that_one_format_cannot_hold(page):
    write_files({"in/run.folded": b"a 1\nb 1\n"})
    arguments = ["in", "--to=flame,html,dot", "--out-dir=site", "-n", "90"]
    run_command("prof-convert", *arguments, status=1)
    page.goto(Path("site/index.html").resolve().as_uri())
    assert page.inner_text("td .partial").startswith("Partly failed: no ")
    assert page.locator("td li").last.text_content().startswith("html: the report has no call")


def test_index_flame_graph_has_capture_name(page):
    write_files({"in/run.folded": STACKS})
    convert_to_site("in", "flame")
    page.goto(next(Path("site").resolve().rglob("*.flame.svg")).as_uri())
    assert page.locator("#title").text_content() == "run.folded"
