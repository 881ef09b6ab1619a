"""The JSON object under the `proftools` key of the speedscope files that we write."""

from msgspec import Struct

from proftools.formats.stored_tables import FrameTable, MetricTable, ThreadTable


class SpeedscopeExtension(Struct):
    """The properties that speedscope cannot express. Field names are keys in users' files."""

    metrics: MetricTable
    frames: FrameTable
    """One row per entry of `shared.frames`, which has the name, file and line."""
    threads: ThreadTable
    """One row per entry of `profiles`."""
    lost: int = 0
    truncated: bool = False
