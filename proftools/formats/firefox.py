"""The JSON object under `meta.proftools` in the Firefox Profiler files that we write."""

from msgspec import Struct

from proftools.formats.stored_tables import FrameTable, MetricTable, ThreadTable


class FirefoxExtension(Struct):
    """The properties that the Firefox Profiler cannot express. Field names are keys in files."""

    metrics: MetricTable
    frames: FrameTable
    """One row per row of `shared.frameTable`."""
    threads: ThreadTable
    """One row per entry of `threads`."""
    has_times: bool = True
    """False if the samples had no timestamps, so that the stored ones are artificial."""
    lost: int = 0
    truncated: bool = False
