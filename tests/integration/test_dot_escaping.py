"""Graphviz displays function names literally."""

import subprocess
from xml.etree import ElementTree

import pytest

from tests.helpers.commands import read_from_bytes, require_programs, write_to_bytes


@pytest.mark.parametrize(
    "name",
    ["<b>x</b>", 'a\\"b"', "a\\Nb\\", "a&lt&#65", "x" * 40_000, '\\"&' * 6000],
    ids=["html", "quotes", "backslashes", "entities", "long", "long-escaped"],
)
def test_dot_special_name_appears_literally_in_svg(name):
    require_programs("dot")
    source = write_to_bytes(read_from_bytes(f"{name} 1\n", "folded"), "dot")
    svg = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, check=True).stdout
    node = ElementTree.fromstring(svg).find(".//{*}g[@class='node']")
    tooltip = node.find(".//{*}a").get("{http://www.w3.org/1999/xlink}title")
    assert tooltip.startswith(f"{name}: total")
    if len(name) < 20:
        assert node.find(".//{*}text").text == name
