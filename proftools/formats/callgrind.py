"""The JSON in the `# proftools:` comment line of the callgrind files that we write."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from proftools.formats.stored_tables import MetricTable, decode_metrics, encode_metrics
from proftools.formats.typed_json import Number, convert_document, encode_json, parse_json
from proftools.formats.validation import NUMBER_LIMIT, check_indices, check_length, check_range
from proftools.model.profile import Metric


class CallgrindExtension(NamedTuple):
    """The properties of a profile that the callgrind format cannot express."""

    metrics: tuple[Metric, ...]
    """One per event, in the order of the `events:` line."""
    scales: Sequence[float]
    """The factor by which each metric's costs were multiplied to make them integers."""
    baseline_index: int | None
    has_call_counts: bool
    """False if every `calls=` line has the placeholder count 1."""
    lost_sample_count: int
    truncated: bool


class _StoredExtension(Struct):
    """The stored form of `CallgrindExtension`. Field names are keys in users' files."""

    metrics: MetricTable
    scales: Sequence[Number]
    baseline: int | None
    counted: bool
    lost: int = 0
    truncated: bool = False


def encode_callgrind_extension(extension: CallgrindExtension) -> str:
    """Serialize `extension` as one line of JSON."""
    stored = _StoredExtension(
        metrics=encode_metrics(extension.metrics),
        scales=extension.scales,
        baseline=extension.baseline_index,
        counted=extension.has_call_counts,
        lost=extension.lost_sample_count,
        truncated=extension.truncated,
    )
    return encode_json(stored, compact=False).decode()


def decode_callgrind_extension(data: bytes, event_count: int) -> CallgrindExtension:
    """Decode the JSON `data` of a file with `event_count` events, or raise ValueError."""
    stored = convert_document(parse_json(data), _StoredExtension)
    check_length("metrics.name", stored.metrics.name, event_count)
    check_length("scales", stored.scales, event_count)
    check_range("scales", stored.scales, 1 / NUMBER_LIMIT, NUMBER_LIMIT)
    if stored.baseline is not None:
        check_indices("baseline", [stored.baseline], event_count)
    return CallgrindExtension(
        metrics=decode_metrics(stored.metrics),
        scales=stored.scales,
        baseline_index=stored.baseline,
        has_call_counts=stored.counted,
        lost_sample_count=stored.lost,
        truncated=stored.truncated,
    )
