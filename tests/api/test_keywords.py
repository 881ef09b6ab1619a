"""The TypedDicts that type the API's keywords match the dataclasses that receive them."""

import pytest

from proftools.analysis.filters import Filters
from proftools.api import keywords
from proftools.model.options import list_option_names
from proftools.pipeline.annotate import AnnotateOptions
from proftools.record.options import RecordOptions
from proftools.writers.chart import options as chart_options
from proftools.writers.dot.style import DotStyle
from proftools.writers.flamegraph.style import FlameStyle
from proftools.writers.options import FoldedOptions
from proftools.writers.registry import Subject, get_output_format, list_output_formats


@pytest.mark.parametrize(
    ("keywords_type", "options_type", "fields_without_keyword"),
    [
        (keywords.FilterKeywords, Filters, set()),
        (keywords.AnnotateKeywords, AnnotateOptions, {"instructions"}),
        (keywords.RecordKeywords, RecordOptions, {"command"}),
        (keywords.DotKeywords, DotStyle, set()),
        (keywords.FoldedKeywords, FoldedOptions, set()),
        (chart_options.FlameKeywords, FlameStyle, set()),
        (
            chart_options.TrendChartKeywords,
            chart_options.ChartOptions,
            {"kind", "dpi", "flame_style"},
        ),
    ],
)
def test_keywords_match_dataclass_fields(keywords_type, options_type, fields_without_keyword):
    expected = set(list_option_names(options_type)) - fields_without_keyword
    assert keywords_type.__optional_keys__ == expected
    assert not keywords_type.__required_keys__


@pytest.mark.parametrize(
    ("keywords_type", "subject", "fields_without_keyword"),
    [
        (keywords.ProfileOutputKeywords, Subject.PROFILE, {"labels", "flame_style"}),
        (keywords.ComparisonOutputKeywords, Subject.COMPARISON, {"kind", "labels", "flame_style"}),
    ],
)
def test_output_keywords_match_all_writer_options(keywords_type, subject, fields_without_keyword):
    expected = {"image"}
    for name in list_output_formats(subject):
        options_type = get_output_format(name, subject).get_writer(subject).get_options_type()
        expected.update(list_option_names(options_type))
    assert keywords_type.__optional_keys__ == expected - fields_without_keyword
