"""The fields of the processed format that the reader uses. Times are in milliseconds.

Tables moved and columns were renamed between versions, so most fields are optional. The reader
tests for fields, not for version numbers.
"""

from typing import Any

from msgspec import Struct, field

from proftools.formats.extension import EXTENSION_KEY
from proftools.formats.firefox import FirefoxExtension

type OptionalInts = list[int | None]


class _Table(Struct, rename="camel"):
    """A JSON object whose keys are in camel case."""


class Category(_Table):
    """An entry of `meta.categories`."""

    name: str = ""


class SampleUnits(_Table):
    """The value of `meta.sampleUnits`."""

    thread_cpu_delta: str = field(default="", name="threadCPUDelta")


class Meta(_Table):
    """The value of `meta`, in both formats."""

    preprocessed_profile_version: int | None = None
    """None in the Gecko format."""
    start_time: float = 0
    categories: list[Category] = []
    sample_units: SampleUnits | None = None
    extension: FirefoxExtension | None = field(default=None, name=EXTENSION_KEY)


class Library(_Table):
    """An entry of `libs`. Only the Gecko format needs its address range."""

    name: str = ""
    path: str = ""
    code_id: str | None = None
    """The build id of an ELF file."""
    start: int = 0
    end: int = 0
    offset: int = 0


class StackTable(_Table):
    """A parent-linked call tree."""

    frame: list[int]
    prefix: OptionalInts = []
    prefix_offset: list[int] | None = None
    """Replaces `prefix` in version 66."""


class FrameTable(_Table):
    """Locations in functions."""

    func: list[int]
    address: OptionalInts = []
    """Relative to the first segment of the library."""
    line: OptionalInts = []
    inline_depth: OptionalInts = []
    lib: OptionalInts = []
    """Replaces `ResourceTable.lib` in version 70."""
    flags: list[int] | None = None
    """Says which columns have a value, from version 71 on."""


class FuncTable(_Table):
    """Functions."""

    name: list[int]
    resource: OptionalInts = []
    file_name: OptionalInts = []
    source: OptionalInts = []
    """Replaces `file_name` in version 58."""
    line_number: OptionalInts = []
    column_number: OptionalInts = []
    flags: list[int] | None = None
    """Says which columns have a value, from version 75 on."""


class ResourceTable(_Table):
    """Libraries and other origins of functions."""

    name: OptionalInts = []
    lib: OptionalInts = []


class SourceTable(_Table):
    """Source files."""

    filename: OptionalInts = []


class Tables(_Table):
    """The value of `shared`. Before version 60, each thread has these tables."""

    string_array: list[str] | None = None
    stack_table: StackTable | None = None
    frame_table: FrameTable | None = None
    func_table: FuncTable | None = None
    resource_table: ResourceTable | None = None
    sources: SourceTable | None = None
    libs: list[Library] | None = None
    """Part of a thread before version 41."""


class TimedTable(_Table):
    """A table with a timestamp for each row."""

    time: list[float] = []
    time_deltas: list[float] | None = None
    """An alternative to `time`, from version 50 on."""


class SampleTable(TimedTable):
    """Samples or allocations."""

    stack: OptionalInts = []
    weight: list[int | float] | None = None
    weight_type: str = "samples"
    thread_cpu_delta: list[float | None] | None = field(default=None, name="threadCPUDelta")


class MarkerData(_Table):
    """A marker's payload, of which only the text of the type `Text` is used."""

    name: Any = None


class MarkerTable(_Table):
    """Named instants and intervals."""

    name: list[int] = []
    start_time: list[float | None] = []
    end_time: list[float | None] = []
    phase: OptionalInts = []
    category: OptionalInts = []
    data: list[MarkerData | None] = []
    time: list[float | None] = []
    """The only timestamp in early versions."""


class ProcessedThread(Tables):
    """An entry of `threads`."""

    samples: SampleTable = field(default_factory=SampleTable)
    js_allocations: SampleTable | None = None
    native_allocations: SampleTable | None = None
    markers: MarkerTable | None = None
    name: str | None = None
    process_name: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None


class CounterSamples(TimedTable):
    """The value of a counter, or its change, at each time."""

    count: list[float] = []


class CounterDisplay(_Table):
    """How the Firefox Profiler draws a counter."""

    graph_type: str = ""


class ProcessedCounter(_Table):
    """An entry of `counters`."""

    name: str = ""
    category: str = ""
    description: str = ""
    samples: CounterSamples | None = None
    display: CounterDisplay | None = None
    sample_groups: Any = None
    """One or more objects that contain `samples`, before version 48."""
