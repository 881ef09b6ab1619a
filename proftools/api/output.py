"""From the arguments of `write` and `save` to the pipeline's save path."""

import io
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

from proftools.errors import UsageError
from proftools.graph.thresholds import Thresholds
from proftools.model.options import build_options
from proftools.pipeline.save import OutputSpec
from proftools.writers.chart.options import ChartOptions, build_chart_options
from proftools.writers.registry import OutputFormat, Subject


def build_output_spec(
    output_format: OutputFormat,
    subject: Subject,
    thresholds: Thresholds,
    keywords: Mapping[str, Any],
) -> OutputSpec:
    """Build the specification of an output whose writer options are `keywords`."""
    writer_keywords = dict(keywords)
    image_format = writer_keywords.pop("image", None)
    options_type = output_format.get_writer(subject).get_options_type()
    options: object
    if options_type is ChartOptions:
        default_kind = "top" if subject is Subject.PROFILE else "diff"
        options = build_chart_options(default_kind, writer_keywords)
    else:
        options = build_options(options_type, writer_keywords, output_format.name)
    return OutputSpec(
        format=output_format,
        subject=subject,
        options=options,
        thresholds=thresholds,
        image_format=image_format,
    )


def is_binary_stream(value: object) -> bool:
    """Return whether `value` is a stream of bytes."""
    is_stream = hasattr(value, "read") or hasattr(value, "write")
    return is_stream and not isinstance(value, io.TextIOBase)


def require_binary_stream(out: BinaryIO) -> BinaryIO:
    """Return `out`, or raise UsageError if it is not a binary stream."""
    if not is_binary_stream(out):
        raise UsageError(
            f"out must be a binary stream, got {type(out).__name__}; "
            "open the file with 'wb', or pass its path to save"
        )
    return out


def render_notebook_svg(write: Callable[[BinaryIO, str], object]) -> str:
    """Return the flame graph from `write`. A notebook shows it as an image, without scripts."""
    out = io.BytesIO()
    write(out, "flame")
    return out.getvalue().decode()
