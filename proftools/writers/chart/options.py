"""The options of charts. This module does not import matplotlib."""

from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypedDict

from proftools.errors import OptionError
from proftools.model.options import check_keywords, list_option_names, select_options
lazy from proftools.writers.flamegraph.style import FlameStyle

DEFAULT_DPI = 150
DEFAULT_SIZE = (10, None)

type ProfileChartKind = Literal["top", "modules", "threads", "flame", "timeline"]
type OptionalFlameStyle = FlameStyle | None


class ChartKind(NamedTuple):
    """What one kind of chart shows, and which of the optional settings apply to it."""

    description: str
    supports_limit: bool = True
    supports_sort: bool = True


CHART_KINDS = frozendict(
    top=ChartKind("the functions with the highest cost"),
    modules=ChartKind("the cost of each executable and library"),
    threads=ChartKind("the cost of each thread", supports_sort=False),
    flame=ChartKind("a static flame graph", supports_limit=False, supports_sort=False),
    timeline=ChartKind("the top functions over time, with counters and marks", supports_sort=False),
    diff=ChartKind("the largest changes between two profiles"),
    trend=ChartKind("the top functions across profiles, in the order given"),
)


@dataclass(frozen=True, kw_only=True)
class ChartOptions:
    """The content and appearance of a chart."""

    kind: str = "top"
    """A key of `CHART_KINDS`."""
    limit: int | None = None
    """The maximum number of bars or series. The default depends on `kind`."""
    sort: Literal["self", "total"] | None = None
    """The cost that ranks the functions. The default is the self cost."""
    threshold: float | None = None
    """Omit the functions whose total is below this percentage."""
    title: str | None = None
    theme: str = "light"
    size: tuple[float, float | None] = DEFAULT_SIZE
    """Width and height in inches. Without a height, the chart is as high as its content."""
    dpi: float = DEFAULT_DPI
    labels: Sequence[str] | None = None
    """The name of each profile in a trend chart. The default is its path."""
    flame_style: OptionalFlameStyle = None
    """The appearance of a flame chart."""

    def __post_init__(self) -> None:
        if self.kind not in CHART_KINDS:
            raise OptionError("kind", f"must be one of {', '.join(CHART_KINDS)}, got {self.kind!r}")
        problem = f"does not apply to a {self.kind} chart; omit it"
        if self.limit is not None and not CHART_KINDS[self.kind].supports_limit:
            raise OptionError("limit", problem)
        if self.sort is not None and not CHART_KINDS[self.kind].supports_sort:
            raise OptionError("sort", problem)
        if self.labels is not None and self.kind != "trend":
            raise OptionError("labels", problem)


class CommonChartKeywords(TypedDict, total=False):
    """The keyword arguments of every chart."""

    threshold: float | None
    title: str | None
    theme: str
    size: tuple[float, float | None]


class RankedChartKeywords(CommonChartKeywords, total=False):
    """The keyword arguments of the charts that rank functions, modules or threads."""

    limit: int | None
    sort: Literal["self", "total"] | None


class TrendChartKeywords(RankedChartKeywords, total=False):
    """The keyword arguments of a trend chart."""

    labels: Sequence[str] | None


class FlameKeywords(TypedDict, total=False):
    """The fields of `FlameStyle` as keyword arguments."""

    title: str | None
    subtitle: str | None
    notes: str
    width: int
    row_height: float
    min_width: float
    font: str
    font_size: float
    font_width: float
    count_name: str | None
    name_type: str
    colours: str
    background: str
    reverse: bool
    inverted: bool
    chart: bool
    negate: bool
    confidence: float | None
    total: float | None
    factor: float
    palette: MutableMapping[str, str] | None
    attributes: Mapping[str, Mapping[str, str]]
    encoding: str


class FlameChartKeywords(CommonChartKeywords, FlameKeywords, total=False):
    """The keyword arguments of a flame chart."""


def build_chart_options(kind: str, keywords: Mapping[str, object]) -> ChartOptions:
    """Build the options of a `kind` chart. A flame chart also takes the fields of `FlameStyle`."""
    valid_names = [name for name in list_option_names(ChartOptions) if name != "flame_style"]
    values = {"kind": kind, **keywords}
    if values["kind"] == "flame":
        valid_names += [name for name in list_option_names(FlameStyle) if name not in valid_names]
        values["flame_style"] = select_options(FlameStyle, keywords)
    check_keywords(keywords, valid_names, "chart")
    return select_options(ChartOptions, values)
