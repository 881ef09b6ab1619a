"""`perf_event_attr`, which states what an event measures and which fields its records carry."""

import struct
from typing import NamedTuple

# Bits of `sample_type` (PERF_SAMPLE_*).
IP, TID, TIME, ADDR, READ, CALLCHAIN, ID, CPU, PERIOD, STREAM_ID = (1 << bit for bit in range(10))
RAW, BRANCH_STACK, REGS_USER, STACK_USER = (1 << bit for bit in range(10, 14))
IDENTIFIER = 1 << 16

# Bits of `read_format` (PERF_FORMAT_*) and of `branch_sample_type` (PERF_SAMPLE_BRANCH_*).
READ_TIME_ENABLED, READ_TIME_RUNNING, READ_ID, READ_GROUP, READ_LOST = 1, 2, 4, 8, 16
BRANCH_CALL_STACK, BRANCH_HARDWARE_INDEX = 1 << 11, 1 << 17
BRANCH_COUNTERS = 1 << 19

MIN_ATTR_BYTES = 64

# The 8-byte fields in the order in which they are written, which differs from their bit order.
_SAMPLE_FIELD_ORDER = (IDENTIFIER, IP, TID, TIME, ADDR, ID, STREAM_ID, CPU, PERIOD)
_REVERSED_TRAILER_ORDER = (IDENTIFIER, CPU, STREAM_ID, ID, TIME, TID)

_INHERIT_BIT, _FREQUENCY_BIT, _SAMPLE_ID_ALL_BIT, _EXCLUDE_CALLCHAIN_USER_BIT = 1, 10, 18, 22
_LAYOUT = "IIQQQQQ24xQQ20xH"

_TYPE_HARDWARE, _TYPE_SOFTWARE = 0, 1
# The names are in the order of their `config` values.
_EVENT_NAMES_BY_TYPE = frozendict(
    {
        _TYPE_HARDWARE: "cycles instructions cache-references cache-misses branches branch-misses "
        "bus-cycles stalled-cycles-frontend stalled-cycles-backend ref-cycles",
        _TYPE_SOFTWARE: "cpu-clock task-clock page-faults context-switches cpu-migrations "
        "minor-faults major-faults alignment-faults emulation-faults dummy bpf-output "
        "cgroup-switches",
    }
)


class EventAttr(NamedTuple):
    """The fields of `perf_event_attr` that are needed to decode an event's records."""

    type: int
    size: int
    config: int
    period_or_frequency: int
    sample_type: int
    read_format: int
    flags: int
    """Bit 0 is `disabled` in both byte orders."""
    branch_sample_type: int
    user_register_mask: int
    max_stack: int

    @classmethod
    def parse(cls, data: bytes, byte_order: str = "<") -> EventAttr:
        """Parse `data`. Fields that an older, shorter version of the struct lacks are 0."""
        attr = cls(*struct.unpack_from(byte_order + _LAYOUT, data.ljust(128, b"\0")))
        if byte_order == ">":
            # Big-endian compilers allocate bit fields from the most significant bit.
            attr = attr._replace(flags=int(f"{attr.flags:064b}"[::-1], 2))
        return attr

    def has_fields(self, field_mask: int) -> bool:
        """Return whether the samples carry every field in `field_mask`."""
        return self.sample_type & field_mask == field_mask

    def _has_flag(self, bit: int) -> bool:
        return bool(self.flags >> bit & 1)

    @property
    def default_name(self) -> str:
        """The name to use if the recording does not name its events."""
        names = _EVENT_NAMES_BY_TYPE.get(self.type, "").split()
        if self.config < len(names):
            return names[self.config]
        # On a hybrid CPU, the upper half of `config` selects the kind of core.
        pmu_type, config = divmod(self.config, 1 << 32)
        if self.type == _TYPE_HARDWARE and config < len(names):
            return f"pmu{pmu_type}/{names[config]}/"
        return f"event-{self.type}-{self.config:#x}"

    @property
    def is_inherited(self) -> bool:
        """Whether child tasks inherit the event."""
        return self._has_flag(_INHERIT_BIT)

    @property
    def fixed_period(self) -> int:
        """The weight of a sample without a PERIOD field, or 0 if it is unknown."""
        if self._has_flag(_FREQUENCY_BIT) or self.period_or_frequency >= 1 << 63:
            return 0
        return self.period_or_frequency

    @property
    def has_period(self) -> bool:
        """Whether the number of events that each sample represents is known."""
        return self.has_fields(PERIOD) or self.has_counter_values or self.fixed_period > 0

    @property
    def has_counter_values(self) -> bool:
        """Whether each sample carries cumulative counts with event ids, as with `{a,b}:S`."""
        return self.has_fields(READ) and bool(self.read_format & READ_ID)

    @property
    def has_timestamps(self) -> bool:
        """Whether both samples and sideband records have timestamps."""
        return self.has_fields(TIME) and self._has_flag(_SAMPLE_ID_ALL_BIT)

    @property
    def has_stack_copies(self) -> bool:
        """Whether samples carry a copy of the user stack that the reader must unwind."""
        if self.has_fields(CALLCHAIN) and not self._has_flag(_EXCLUDE_CALLCHAIN_USER_BIT):
            return False
        return self.has_fields(REGS_USER | STACK_USER)

    @property
    def has_branch_call_stack(self) -> bool:
        """Whether the callchains come from the CPU's last branch record (LBR)."""
        return self.has_fields(BRANCH_STACK) and bool(self.branch_sample_type & BRANCH_CALL_STACK)

    @property
    def leading_fields(self) -> list[int]:
        """The 8-byte fields at the start of a sample, in order."""
        return [field for field in _SAMPLE_FIELD_ORDER if self.has_fields(field)]

    @property
    def trailer_fields(self) -> list[int]:
        """The 8-byte `sample_id` fields at the end of the kernel's other records, last first."""
        if not self._has_flag(_SAMPLE_ID_ALL_BIT):
            return []
        return [field for field in _REVERSED_TRAILER_ORDER if self.has_fields(field)]


def find_id_field(fields: list[int]) -> int | None:
    """Return the index in `fields` of the field that identifies the event, if there is one."""
    return next((index for index, field in enumerate(fields) if field in (IDENTIFIER, ID)), None)
