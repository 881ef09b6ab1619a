"""Sampling of CPU time or another event with perf_event_open."""

import errno
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from proftools.errors import OptionError
from proftools.perf.attr import CALLCHAIN, IP, REGS_USER, STACK_USER, TID, TIME
from proftools.perf.decoder import RecordDecoder
from proftools.perf.records import FORK, HEADER_BYTES, LOST, SWITCH, RecordBatch
from proftools.perf.stack_copies import MAX_STACK_SYSCTL
from proftools.record.events import TYPE_SOFTWARE
from proftools.record.linux import procfs
from proftools.record.linux.host import HOST_ARCHITECTURE
from proftools.record.linux.perf_event import (
    CONTEXT_SWITCHES,
    DUMMY,
    READ_LOST,
    USER_ONLY,
    AttrFlag,
    PerfEventAttr,
    PerfEventTarget,
)
from proftools.record.options import DEFAULT_FREQUENCY, DEFAULT_STACK_BYTES, RecordOptions
from proftools.record.perf_events import switch_limiter
from proftools.record.perf_events.counters import HARDWARE_EVENTS, EventCounters
from proftools.record.perf_events.deduplicator import DEDUPLICATION_FIELDS, SampleDeduplicator
from proftools.record.perf_events.event_set import EventSet
from proftools.record.perf_events.ring_buffer import RingBufferReader, open_ring_buffers

_TASK_FLAGS = AttrFlag.MMAP | AttrFlag.MMAP2 | AttrFlag.COMM | AttrFlag.COMM_EXEC | AttrFlag.TASK
_RING_BYTES = frozendict(dwarf=16 << 20, fp=1 << 20)
# A ring buffer holds the stack copies of this long a delay of the thread that reads it.
_MAX_READER_DELAY_SECONDS = 0.25
# Stack copies are shortened until a ring buffer lasts this long.
_MIN_RING_SECONDS, _MIN_SAMPLES_PER_RING = 0.032, 32
# If it lasts less than this, its reader must not share the GIL with the unwinder.
_MIN_SHARED_RING_SECONDS = 0.1
# A program that creates threads continuously has new ones at every scan.
_MAX_RESCANS = 4
# A thread inherits its events shortly before it appears in /proc.
_RESCAN_DELAY_SECONDS = 0.02


class PerfSampler:
    """Opens a sampling event per target and CPU. Raises OSError if the kernel denies it.

    For wall-clock time it also records context switches, and samples their stacks if permitted.
    """

    def __init__(
        self,
        options: RecordOptions,
        list_targets: Callable[[], list[PerfEventTarget]],
        cleanup: ExitStack,
    ) -> None:
        self._options, self._list_targets = options, list_targets
        self._has_duplicates = False
        """Whether a thread may have several events on one CPU."""
        rings = open_ring_buffers(_choose_ring_bytes(options), cleanup)
        if options.sampling_event.is_clock:
            _check_frequency(options.effective_frequency)
        scope_flags = AttrFlag.EXCLUDE_IDLE if options.is_per_cpu else AttrFlag.INHERIT
        self._is_enabled_on_exec = bool(options.command) and not options.is_per_cpu
        if self._is_enabled_on_exec:
            scope_flags |= AttrFlag.DISABLED | AttrFlag.ENABLE_ON_EXEC
        attr = _build_sampling_attr(options, scope_flags, rings[0].size)
        self._samples = EventSet(attr, rings)
        self._switch_records: EventSet | None = None
        self._switch_stacks: EventSet | None = None
        now = time.monotonic_ns()
        self._record_limiter = switch_limiter.SwitchLimiter(switch_limiter.RECORD_LIMIT, now)
        self._stack_limiter = switch_limiter.SwitchLimiter(switch_limiter.STACK_LIMIT, now)
        self._open_with_fallbacks(cleanup)
        self.samples_kernel = AttrFlag.EXCLUDE_KERNEL not in self._samples.attr.flags
        if options.sampling_event.is_kernel_only and not self.samples_kernel:
            raise OptionError(
                "event",
                f"{options.event} occurs in the kernel, which this user may not sample; "
                "record as root or with kernel.perf_event_paranoid at 1",
            )
        self.max_frames = (
            procfs.read_sysctl(MAX_STACK_SYSCTL) if options.call_graph == "fp" else None
        )
        """The depth at which the kernel stops following frame pointers."""
        counter_flags = AttrFlag.DISABLED | scope_flags & ~AttrFlag.EXCLUDE_IDLE
        counter_flags |= self._samples.attr.flags & USER_ONLY
        # Counts cannot be deduplicated, so their targets are listed only once.
        self.hardware_counters = EventCounters(
            HARDWARE_EVENTS, list_targets(), counter_flags, cleanup
        )
        self.forks: list[tuple[int, int, int]] = []
        """With switch records, the pid, the tid and the start time of each new thread."""
        self.start_time = self.end_time = 0
        """The interval of the recording, after `stop`. Records begin earlier and end later."""
        self.switch_cutoff_time: int | None = None
        """The time at which the switch records were disabled for exceeding their limit."""
        # A wait needs only one stack, so repeated samples of a switch are harmless.
        self._deduplicator = SampleDeduplicator(
            frozenset(self._switch_stacks.read_ids() if self._switch_stacks else ())
        )
        self._has_lost_records = False
        self._reader = RingBufferReader(
            [*rings, *(self._switch_stacks.rings if self._switch_stacks else ())],
            attr.stack_bytes,
            cleanup,
            is_isolated=_is_ring_small(options, attr, rings[0].size),
        )

    def _list_event_sets(self) -> list[EventSet]:
        event_sets = self._samples, self._switch_records, self._switch_stacks
        return [events for events in event_sets if events]

    def _open_with_fallbacks(self, cleanup: ExitStack) -> None:
        """Open the events, dropping the features that the kernel rejects."""
        samples, records_switches = self._samples, self._options.wall
        while True:
            attr = samples.attr
            try:
                with ExitStack() as attempt:
                    attempt.callback(self._close_events)
                    self._switch_records = self._switch_stacks = None
                    if records_switches:
                        self._create_switch_events(attempt)
                    self._open_all_targets()
                    cleanup.push(attempt.pop_all())
                    return
            except OSError as error:
                if isinstance(error, PermissionError) and USER_ONLY not in attr.flags:
                    samples.attr = attr._replace(flags=attr.flags | USER_ONLY)
                elif error.errno == errno.EINVAL and attr.read_format:
                    # Before Linux 6.0.
                    samples.attr = attr._replace(read_format=0)
                elif error.errno == errno.EMFILE and records_switches:
                    records_switches = False
                else:
                    raise

    def _create_switch_events(self, cleanup: ExitStack) -> None:
        """Create the event sets for context switches, whose records have the samples' layout."""
        attr = self._samples.attr
        attr = attr._replace(type=TYPE_SOFTWARE, flags=attr.flags & ~_TASK_FLAGS, period=1)
        self._switch_records = EventSet(
            attr._replace(config=DUMMY, flags=attr.flags | AttrFlag.CONTEXT_SWITCH),
            self._samples.rings,
        )
        # Following frame pointers would skip the caller of the C library's blocking function.
        if AttrFlag.EXCLUDE_KERNEL not in attr.flags and self._options.call_graph == "dwarf":
            # With separate buffers, a burst of switches cannot displace the other records.
            with suppress(OSError):
                rings = open_ring_buffers(_RING_BYTES["dwarf"], cleanup)
                self._switch_stacks = EventSet(attr._replace(config=CONTEXT_SWITCHES), rings)

    def _open_all_targets(self) -> None:
        """Open the events for each target, then for newly started threads."""
        known_targets = set(initial_targets := self._list_targets())
        for target in initial_targets:
            self._open_target(target)
        for _ in range(_MAX_RESCANS if self._options.pids else 0):
            time.sleep(_RESCAN_DELAY_SECONDS)
            new_targets = [target for target in self._list_targets() if target not in known_targets]
            if not new_targets:
                break
            self._has_duplicates = True
            known_targets.update(new_targets)
            for target in new_targets:
                # A new child may be set-user-ID.
                with suppress(PermissionError):
                    self._open_target(target)

    def _open_target(self, target: PerfEventTarget) -> None:
        with suppress(ProcessLookupError):
            for events in self._list_event_sets():
                events.open_target(target)

    def _close_events(self) -> None:
        for events in self._list_event_sets():
            events.close()

    def declare_events(self, decoder: RecordDecoder) -> None:
        """Add the sampling event to `decoder`, and then any that samples context switches."""
        for events in filter(None, (self._samples, self._switch_stacks)):
            decoder.add_event(events.attr.pack(), events.read_ids())

    def start(self) -> None:
        """Redirect the events to their ring buffers, and enable the hardware counters."""
        self._reader.start()
        if not self._is_enabled_on_exec:
            self.hardware_counters.enable()
        # The events are already enabled but have no output buffer. Enabling them here instead could
        # miss the copy that a new thread is inheriting.
        for events in self._list_event_sets():
            events.connect_rings()

    def limit_switch_stacks(self) -> None:
        """Stop sampling the stacks of context switches if these are too frequent."""
        limiter = self._stack_limiter
        if (events := self._switch_stacks) and not limiter.is_exceeded:
            sample_count = (
                sum(ring.written_bytes for ring in events.rings) // events.attr.stack_bytes
            )
            limiter.add_count(sample_count - limiter.total_count, time.monotonic_ns())
            if limiter.is_exceeded:
                events.disable()

    def decode_records(self, decoder: RecordDecoder) -> None:
        """Give `decoder` the records that have been read from the ring buffers."""
        for chunks in self._reader.backlog.pop_rounds():
            batch = decoder.splitter.split(*chunks)
            if self._has_duplicates:
                batch = self._deduplicator.drop_duplicates(batch)
            if self._switch_records:
                self._track_forks(batch)
                self._limit_switch_records(batch)
            decoder.decode(batch)
            decoder.finish_round()
            self.limit_switch_stacks()

    def _track_forks(self, batch: RecordBatch) -> None:
        starts = batch.starts[batch.types == FORK] + HEADER_BYTES
        # u32 pid, parent pid, tid, parent tid; u64 time
        pids, _, tids, _ = batch.gather_integers(starts, 4, "i4").T.tolist()
        times = batch.gather_integers(starts + 16)[:, 0].tolist()
        self.forks += zip(pids, tids, times, strict=True)

    def _limit_switch_records(self, batch: RecordBatch) -> None:
        """Count the switch records in `batch`, and disable them once they exceed their limit."""
        self._has_lost_records |= bool((batch.types == LOST).any())
        starts = batch.starts[batch.types == SWITCH] + HEADER_BYTES
        # After `stop`, there are no further records to prevent.
        if len(starts) == 0 or self._record_limiter.is_exceeded or self.end_time:
            return
        # u32 pid, tid; u64 time
        self._record_limiter.add_count(len(starts), int(batch.gather_integers(starts + 8).max()))
        if self._record_limiter.is_exceeded:
            self.switch_cutoff_time = time.monotonic_ns()
            # Closing inherited events, unlike disabling them, can double the cost of each switch.
            for events in filter(None, (self._switch_records, self._switch_stacks)):
                events.disable()

    def stop(self, start_time: int, end_time: int) -> None:
        """Disable the events of the recording that lasted from `start_time` to `end_time`."""
        self.start_time, self.end_time = start_time, end_time
        for events in self._list_event_sets():
            events.disable()
        self._reader.stop()

    @property
    def switch_end_time(self) -> int:
        """The time up to which context switches were recorded. Valid after `stop`."""
        return min(self.switch_cutoff_time or self.end_time, self.end_time)

    @property
    def has_all_switches(self) -> bool:
        """Whether no switch up to `switch_end_time` is missing, after the last `decode_records`."""
        if not self._switch_records:
            return False
        lost_count = self._switch_records.read_lost_count()
        return not (self._has_lost_records if lost_count is None else lost_count)

    @property
    def has_all_switch_stacks(self) -> bool:
        """Whether every context switch has been recorded with its stack."""
        if not self._switch_stacks or self._stack_limiter.is_exceeded or self.switch_cutoff_time:
            return False
        return self.has_all_switches and self._switch_stacks.read_lost_count() == 0

    def read_lost_count(self) -> int | None:
        """Return the number of lost samples, or None if only LOST records state it."""
        return self._samples.read_lost_count()


def _choose_ring_bytes(options: RecordOptions) -> int:
    """Return the ring buffer size for each CPU, which grows with a high sampling frequency."""
    if options.call_graph == "fp" or not options.sampling_event.is_clock:
        return _RING_BYTES[options.call_graph]
    sample_count = round(_MAX_READER_DELAY_SECONDS * options.effective_frequency)
    return max(_RING_BYTES["dwarf"], sample_count * (options.stack_bytes or DEFAULT_STACK_BYTES))


def _is_ring_small(options: RecordOptions, attr: PerfEventAttr, ring_bytes: int) -> bool:
    """Return whether `ring_bytes` is little for the stack copies at a raised frequency."""
    if options.effective_frequency <= DEFAULT_FREQUENCY:
        return False
    bytes_per_second = options.effective_frequency * attr.stack_bytes
    return ring_bytes < _MIN_SHARED_RING_SECONDS * bytes_per_second


def _build_sampling_attr(
    options: RecordOptions, scope_flags: AttrFlag, ring_bytes: int
) -> PerfEventAttr:
    """Build the sampling event for `options`, with stack copies that suit `ring_bytes`."""
    sample_type = IP | TID | TIME | CALLCHAIN
    if options.pids or options.wall:
        # The id also distinguishes the samples of context switches.
        sample_type |= DEDUPLICATION_FIELDS
    attr = PerfEventAttr(
        options.sampling_event.type,
        options.sampling_event.config,
        scope_flags | _TASK_FLAGS | AttrFlag.SAMPLE_ID_ALL,
        options.effective_period,
        sample_type,
        READ_LOST,
    )
    if options.call_graph == "fp":
        if HOST_ARCHITECTURE.link_register is None:
            return attr
        # The link register has the caller of a leaf function without a frame record.
        return attr._replace(
            sample_type=sample_type | REGS_USER, register_mask=1 << HOST_ARCHITECTURE.link_register
        )
    # With many CPUs a user's buffers are small. Prefer shorter stack copies to lost samples.
    sample_count = max(_MIN_SAMPLES_PER_RING, int(_MIN_RING_SECONDS * options.effective_frequency))
    default_bytes = max(8 << 10, min(DEFAULT_STACK_BYTES, ring_bytes // sample_count))
    return attr._replace(
        flags=attr.flags | AttrFlag.EXCLUDE_CALLCHAIN_USER,
        sample_type=sample_type | REGS_USER | STACK_USER,
        register_mask=HOST_ARCHITECTURE.perf_register_mask,
        stack_bytes=(options.stack_bytes or default_bytes) & ~7,
    )


def _check_frequency(frequency: int) -> None:
    """Reject a `frequency` above the kernel's limit, where samples are dropped uncounted."""
    name = "kernel.perf_event_max_sample_rate"
    limit = procfs.read_sysctl(name)
    if limit is not None and frequency > limit:
        raise OptionError("frequency", f"must be at most {limit} ({name}), got {frequency}")
