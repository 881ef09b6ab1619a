"""Layout and rendering of call graphs by Graphviz."""

import os
import re
import subprocess
import time
from xml.etree import ElementTree

import pytest

from proftools import limits
from proftools.errors import OutputError
from proftools.graph.call_graph import build_call_graph
from proftools.graph.thresholds import Thresholds
from proftools.model.names import (
    escape_control_characters,
)
from tests.helpers.commands import (
    DATA,
    read_from_bytes,
    require_programs,
    run_command,
    write_to_bytes,
)
from tests.helpers.names import SPECIAL_CHARACTER_NAMES
from tests.helpers.stacks import build_large_profile


def run_graphviz(dot, image="svg"):
    result = subprocess.run(
        [require_programs("dot"), f"-T{image}"], input=dot, capture_output=True, check=True
    )
    assert result.stderr == b""
    return result.stdout


@pytest.mark.parametrize("shape", ["flat", "star", "dense"])
def test_layout_default_thresholds_fits_screen_unscaled(shape):
    profile = build_large_profile(shape)
    assert len(build_call_graph(profile)) == 80
    assert len(build_call_graph(profile, Thresholds(0.1))) >= 150
    svg = run_graphviz(write_to_bytes(profile, "dot")).decode()
    assert int(re.search(r'<svg width="(\d+)pt"', svg)[1]) < 4000
    assert 'transform="scale(1 1)' in svg


@pytest.mark.parametrize("image", ["png", "ps"])
def test_graphviz_long_and_non_ascii_names_prints_no_warning(image):
    names = ["main", "größe", "std::map<std::string, std::vector<int>>::operator[]" * 3]
    assert run_graphviz(write_to_bytes(read_from_bytes(";".join(names) + " 5\n"), "dot"), image)
    assert run_graphviz(
        run_command("prof2dot", DATA / "text" / "gprof_cycle.gprof.txt").stdout, image
    )


def test_svg_special_character_names_remain_text():
    names = [*SPECIAL_CHARACTER_NAMES, "x" * 100_000]
    root = ElementTree.fromstring(
        run_graphviz(write_to_bytes(read_from_bytes(";".join(names) + " 5\n", "folded"), "dot"))
    )
    texts = {element.text for element in root.iter() if element.tag.endswith("}text")}
    assert texts >= set(map(escape_control_characters, SPECIAL_CHARACTER_NAMES))
    tooltips = {
        e.get("{http://www.w3.org/1999/xlink}title", "").partition(": ")[0] for e in root.iter()
    }
    assert tooltips >= set(map(escape_control_characters, names))


@pytest.mark.parametrize(
    ("suffix", "magic"), [("svg", b"<?xml"), ("png", b"\x89PNG"), ("pdf", b"%PDF"), ("ps", b"%!PS")]
)
def test_render_without_system_graphviz_writes_image(tmp_path, suffix, magic):
    path = tmp_path / f"graph.{suffix}"
    result = run_command("prof2dot", "-o", path, stdin=b"a;b 500\n", env={"PATH": str(tmp_path)})
    assert result.stderr == b""
    assert path.read_bytes().startswith(magic)


def test_pdf_output_is_reproducible(tmp_path):
    def render_with_each_engine():
        for path in (os.environ["PATH"], str(tmp_path)):
            run_command(
                "prof2dot", "-o", tmp_path / "graph.pdf", stdin=b"a;b 5\n", env={"PATH": path}
            )
            yield (tmp_path / "graph.pdf").read_bytes()

    first = list(render_with_each_engine())
    time.sleep(1)
    assert list(render_with_each_engine()) == first


@pytest.mark.parametrize(
    ("limit", "message"),
    [("LAYOUT_TIMEOUT_SECONDS", "timed out after"), ("MAX_LAYOUT_NODES", "too many")],
)
def test_layout_over_limit_raises_output_error(monkeypatch, limit, message):
    monkeypatch.setattr(limits, limit, 0.001)
    with pytest.raises(OutputError, match=f"{message}.*raise -n"):
        write_to_bytes(build_large_profile("dense"), "graph")
