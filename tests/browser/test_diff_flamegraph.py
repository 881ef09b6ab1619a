"""The differential flame graph in a browser."""

import pytest

from tests.helpers.commands import (
    run_command,
)
from tests.helpers.comparisons import write_profile_pair


def test_flamegraph_click_on_removed_frame_zooms(tmp_path, page):
    run_command("prof-diff", *write_profile_pair(tmp_path), "-n", "1", "-o", tmp_path / "diff.svg")
    page.goto((tmp_path / "diff.svg").as_uri())
    removed = page.locator("#frames rect[stroke-dasharray]")
    removed.click()
    assert float(removed.get_attribute("width")) == pytest.approx(1180)
    assert "removed" in page.locator("#details").text_content()
