"""Markers and counters. Their times are milliseconds from the start of the profile."""

from collections.abc import Sequence
from itertools import pairwise

from proftools.arrays.interner import Interner
from proftools.model.counter_units import infer_counter_unit
from proftools.model.profile import Counter, Mark
from proftools.writers.firefox.tables import Table, make_table

NANOSECONDS_PER_MILLISECOND = 1_000_000
MARKER_SCHEMA = frozendict(
    name="Text",
    display=("marker-chart", "marker-table", "timeline-overview"),
    chartLabel="{marker.data.name}",
    tableLabel="{marker.data.name}",
    fields=({"key": "name", "label": "Message", "format": "string"},),
)

_PHASE_INSTANT, _PHASE_INTERVAL = 0, 1


def build_marker_table(
    marks: Sequence[Mark], start_time: int, strings: Interner[str], categories: Interner[str]
) -> Table:
    """Return the table of `marks`, whose names go into `strings` and groups into `categories`."""
    starts = [mark.start - start_time for mark in marks]
    return make_table(
        len(marks),
        name=[strings[mark.name] for mark in marks],
        startTime=[start / NANOSECONDS_PER_MILLISECOND for start in starts],
        endTime=[
            (start + mark.duration) / NANOSECONDS_PER_MILLISECOND if mark.duration else None
            for start, mark in zip(starts, marks, strict=True)
        ],
        phase=[_PHASE_INTERVAL if mark.duration else _PHASE_INSTANT for mark in marks],
        category=[categories[mark.group] if mark.group else 0 for mark in marks],
        data=[{"type": "Text", "name": mark.message} for mark in marks],
    )


def build_counter(counter: Counter, start_time: int, pid: str) -> Table:
    """Return `counter` as a track of the first thread, whose process is `pid`."""
    is_bytes = infer_counter_unit(counter.category, counter.name, counter.description) == "bytes"
    unit = "bytes" if is_bytes else "number"
    tooltip_row = {
        "type": "value",
        "source": "accumulated",
        "format": {"unit": unit},
        "label": counter.name,
    }
    return {
        "name": counter.name,
        "category": counter.category,
        "description": counter.description,
        "pid": pid,
        "mainThreadIndex": 0,
        "samples": make_table(
            len(counter.times),
            time=[(time - start_time) / NANOSECONDS_PER_MILLISECOND for time in counter.times],
            # The viewer draws the running sum of these changes.
            count=[value - previous for previous, value in pairwise([0, *counter.values])],
        ),
        "display": {
            "graphType": "line-accumulated",
            "unit": "bytes" if unit == "bytes" else "",
            "color": "orange" if unit == "bytes" else "grey",
            "markerSchemaLocation": None,
            "sortWeight": 50,
            "label": counter.name,
            "tooltipRows": [tooltip_row],
        },
    }
