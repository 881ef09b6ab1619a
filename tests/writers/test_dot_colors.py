"""The color maps of call graphs."""

import pytest

from proftools.writers.common.colors import choose_text_color, compute_luminance
from proftools.writers.dot.style import COLOR_MAPS, DotStyle


@pytest.mark.parametrize("color_map", COLOR_MAPS)
def test_node_text_any_fill_color_has_sufficient_contrast(color_map):
    for step in range(101):
        fill = DotStyle(colour_map=color_map).map_fraction_to_color(step / 100)
        light, dark = sorted(
            (compute_luminance(fill), float(choose_text_color(fill) == "#ffffff")), reverse=True
        )
        assert (light + 0.05) / (dark + 0.05) >= 4.5
