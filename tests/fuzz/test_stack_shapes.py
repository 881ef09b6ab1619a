"""Extreme stack shapes in three text formats, through every command."""

import json
from xml.etree import ElementTree

import pytest
from matplotlib.image import imread

from proftools.cli import main
from proftools.readers.registry import list_input_formats
from proftools.writers.registry import list_output_formats
from tests.helpers.commands import (
    read_from_bytes,
    write_to_bytes,
)
from tests.helpers.text_profiles import (
    ESCAPED_NAMES,
    TYPICAL_STACKS,
    each_command,
    each_format,
    format_as_folded,
    format_as_perf,
    run_case,
)

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning"),
    pytest.mark.usefixtures("temporary_working_directory"),
]
SHAPES = {
    "special characters": [["main", name] for name in ESCAPED_NAMES],
    "deep stack": [["main", *(f"f{i}" for i in range(10_000))]],
    "deep recursion": [["main", *["f"] * 10_000, "g"]],
    "long names": [["main", piece * 50_000] for piece in ("ab", "<(", "a/", ")@")],
    "all call all": [["main", f"f{a}", f"f{b}"] for a in range(100) for b in range(100)],
}


@each_command
@each_format
@pytest.mark.parametrize("shape", SHAPES)
def test_command_extreme_shape_succeeds(name, format_stacks, shape):
    output, messages = run_case(name, format_stacks(SHAPES[shape]))
    assert output, messages
    assert "not understood" not in messages


@pytest.mark.parametrize("kind", ["modules", "threads", "flame", "timeline", "diff", "trend"])
@pytest.mark.parametrize("shape", SHAPES)
def test_chart_extreme_shape_is_not_blank(kind, shape, tmp_path):
    path, image_path = tmp_path / "in", tmp_path / "out.png"
    path.write_bytes(format_as_perf(SHAPES[shape] + TYPICAL_STACKS).encode())
    assert (
        main.run_command("chart", [str(path), str(path), "--kind", kind, "-o", str(image_path)])
        == 0
    )
    pixels = imread(image_path)
    assert pixels.shape[0] < 5000 and pixels.std() > 0.05


@pytest.mark.parametrize(
    "output_format", [name for name in list_output_formats() if name in list_input_formats()]
)
@pytest.mark.parametrize("shape", SHAPES)
def test_export_extreme_shape_keeps_total(shape, output_format):
    profile = read_from_bytes(format_as_folded(SHAPES[shape]))
    assert (
        read_from_bytes(write_to_bytes(profile, output_format)).metric.total == profile.metric.total
    )


def test_batch_extreme_shapes_give_valid_svg(tmp_path):
    for shape, stacks in SHAPES.items():
        (tmp_path / shape).write_bytes(format_as_perf(stacks).encode())
    output_directory = tmp_path / "site"
    assert (
        main.run_command(
            "convert", [str(tmp_path), "--to=graph,flame", f"--out-dir={output_directory}"]
        )
        == 0
    )
    inputs = json.loads((output_directory / "manifest.json").read_text())["inputs"]
    image_paths = [
        output_directory / path for entry in inputs for path in entry["outputs"].values()
    ]
    assert [ElementTree.parse(path).getroot().tag[-3:] for path in image_paths] == ["svg"] * 10
