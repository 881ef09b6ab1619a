"""Reading of perf.data, in file format and in pipe format, without running perf."""

import os
import struct
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import BinaryIO
lazy import tempfile

from proftools.arrays.interning import BUFFER_PADDING_BYTES
from proftools.formats.perf_hybrid import add_hybrid_sums
from proftools.formats.perf_waits import OFF_CPU_METRIC, add_bpf_wait_metrics
from proftools.model.frames import KERNEL_MODULE
from proftools.model.profile import ProfileData
from proftools.perf.attr import CALLCHAIN
from proftools.perf.decoder import PerfRequiredError, RecordDecoder
from proftools.perf.features import DIR_FORMAT
from proftools.perf.raw_fields import SchedSwitches
from proftools.perf.records import BATCH_BYTES, CorruptRecordingError, RecordBatch
from proftools.perf.samples import Recording
from proftools.perf.symbolize import build_profile, get_module_identity
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.perf_data.header import BYTE_ORDER_BY_MAGIC, PIPE_HEADER_BYTES, FileHeader
from proftools.readers.perf_data.mapped_file import map_file_range
from proftools.symbols.address_space.mappings import Mapping
from proftools.symbols.binaries import KernelIdentity, ModuleIdentity
from proftools.symbols.symbolizer import Symbolizer
from proftools.symbols.unwind.factory import create_unwinder
lazy from proftools.readers.perf_data.off_cpu import SchedulerLog, add_switch_metrics
lazy from proftools.readers.perf_data.script import read_with_perf_script

_MAX_KERNEL_IMAGE_BYTES = 1 << 28


def read_perf_data(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read the perf.data in `source`, and symbolize it according to `options`."""
    header = source.peek(PIPE_HEADER_BYTES)
    magic = header[:8]
    if magic == b"PERFFILE":
        raise source.make_error(
            "is in the obsolete PERFFILE format; read the output of perf script"
        )
    if magic not in BYTE_ORDER_BY_MAGIC:
        raise source.make_error(
            f"is not a perf.data file: it starts with {magic!r} instead of PERFILE2; "
            "omit -f to detect the format"
        )
    byte_order = BYTE_ORDER_BY_MAGIC[magic]
    try:
        if header[8:] == struct.pack(byte_order + "Q", PIPE_HEADER_BYTES):
            return _read_pipe_format(source, options, byte_order)
        with _open_seekable(source) as file:
            return _read_file_format(source, file, options, byte_order)
    except CorruptRecordingError as error:
        raise source.make_error(str(error)) from None


@contextmanager
def _open_seekable(source: InputStream) -> Iterator[BinaryIO]:
    """Open `source` as a regular file, copying it to a temporary file if it is a stream.

    The file format needs seeking, because the build ids that identify the binaries come last.
    """
    try:
        if source.path and source.size is not None:
            with open(source.path, "rb") as file:
                yield file
            return
        with tempfile.NamedTemporaryFile(suffix=".data") as temporary_file:
            while data := source.read(BATCH_BYTES):
                temporary_file.write(data)
            temporary_file.flush()
            with open(temporary_file.name, "rb") as file:
                yield file
    except OSError as error:
        advice = "check that it is readable, and that the temporary directory has space for a copy"
        raise source.make_error(f"cannot be read ({error.strerror}); {advice}") from error


def _read_pipe_format(source: InputStream, options: ReadOptions, byte_order: str) -> ProfileData:
    """Read the output of `perf record -o -` from `source`."""
    builder = _ProfileBuilder(source, options, byte_order, PIPE_HEADER_BYTES)
    decoder = builder.decoder
    # Only peek at the first batch, so that perf script can still get the complete stream.
    first_chunk = source.peek(BATCH_BYTES)
    try:
        decoder.feed(first_chunk[PIPE_HEADER_BYTES:])
    except PerfRequiredError as error:
        with _open_seekable(source) as file:
            return read_with_perf_script(source.name, str(error), file, options)
    source.read(len(first_chunk))
    try:
        while data := source.read(BATCH_BYTES):
            decoder.feed(data)
    except PerfRequiredError as error:
        advice = "pipe it through perf script -i - first"
        raise source.make_error(f"contains {error}, which only perf decodes; {advice}") from None
    if decoder.is_incomplete:
        return builder.finish(_describe_truncation(decoder.splitter.offset))
    return builder.finish()


def _read_file_format(
    source: InputStream, file: BinaryIO, options: ReadOptions, byte_order: str
) -> ProfileData:
    """Read a perf.data with a file header from `file`, the seekable form of `source`."""
    header = FileHeader(file, byte_order)
    builder = _ProfileBuilder(source, options, byte_order, header.data_section.offset)
    decoder, path = builder.decoder, os.path.abspath(file.name)
    header.read_events(decoder)
    has_all_features = header.read_features(decoder.features)
    end = header.file_size
    if not header.is_unfinished:
        end = min(header.data_section.end, end)
    try:
        if DIR_FORMAT in header.feature_numbers:
            path = os.path.dirname(path)
            if not os.path.isfile(os.path.join(path, "data.0")):
                raise source.make_error(
                    "is one file of a perf record --threads directory; pass the directory instead"
                )
            raise PerfRequiredError("the per-thread files of perf record --threads")
        for batch in _split_data_section(file, header.data_section.offset, end, decoder):
            decoder.decode(batch)
            if options.progress and file.name == source.path:
                options.progress(batch.stream_offset, header.file_size)
    except PerfRequiredError as error:
        profile = read_with_perf_script(source.name, str(error), path, options)
        if header.is_unfinished or end < header.data_section.end:
            return profile.with_truncation(_format_truncation_note(_describe_truncation(end)))
        return profile
    if header.is_unfinished:
        return builder.finish("perf record was killed before it finished the file")
    if end < header.data_section.end or decoder.splitter.has_zero_tail:
        return builder.finish(_describe_truncation(decoder.splitter.offset))
    if decoder.is_incomplete:
        problem = f"a record extends past the end of the data section at byte {end:,}"
        raise CorruptRecordingError(decoder.splitter.offset, problem)
    if not has_all_features:
        # All samples are present, so the profile itself is not truncated.
        return builder.finish().with_notes(
            "the file is truncated after its samples, so its build ids may be missing"
        )
    return builder.finish()


def _split_data_section(
    file: BinaryIO, start: int, end: int, decoder: RecordDecoder
) -> Iterator[RecordBatch]:
    """Yield the records of `file` from offset `start` up to `end`, without copying them."""
    batch_bytes, splitter = decoder.preferred_batch_bytes, decoder.splitter
    for offset in range(start, end, batch_bytes):
        batch_start = offset - len(splitter.remainder)
        size = min(offset + batch_bytes, end) - batch_start
        view = map_file_range(file, batch_start, size + BUFFER_PADDING_BYTES)
        yield splitter.split_buffer(view, min(size, len(view)))


def _describe_truncation(offset: int) -> str:
    return f"the recording is truncated at byte {offset:,}"


def _format_truncation_note(cause: str) -> str:
    return f"{cause}; showing the samples that it contains"


class _ProfileBuilder:
    """Connects a decoder to a symbolizer, which opens the recorded binaries."""

    def __init__(
        self, source: InputStream, options: ReadOptions, byte_order: str, offset: int
    ) -> None:
        self._source, self._options = source, options
        self._symbolizer = Symbolizer(
            options.symbol_dirs,
            options.sysroot,
            lines=options.lines,
            addresses=options.addresses,
            debuginfod=options.debuginfod,
            recorded_by=source.modification_time,
        )
        self._event_names: list[str] = []
        self._scheduler_log: SchedulerLog | None = None
        # A reference cycle would keep every binary and buffer alive until the next full collection.
        builder = weakref.proxy(self)
        unwinder = create_unwinder(
            self._symbolizer,
            lambda mapping: builder._identify_unwound_module(mapping),
            prefetch_locations=options.lines or options.inline is not False,
        )
        self.decoder = RecordDecoder(unwinder, byte_order, offset, source.size or 0)

    def finish(self, truncation_cause: str | None = None) -> ProfileData:
        """Return the symbolized profile, marked as truncated if there is a `truncation_cause`."""
        inline = self._options.inline
        has_stack_copies = any(attr.has_stack_copies for attr in self.decoder.attrs)
        # These match the perf that recorded, so that a recording and its text can be merged and
        # compared. perf 7 expands every callchain, and names a containing function by its symbol.
        is_perf_7 = self.decoder.features.perf_major_version >= 7
        if inline is None:
            has_callchains = any(attr.has_fields(CALLCHAIN) for attr in self.decoder.attrs)
            inline = has_stack_copies or (is_perf_7 and has_callchains)
        is_optional = self._options.optional_inline and self._options.inline is None and not inline
        self._symbolizer.inline = inline or is_optional
        self._symbolizer.debug_names = has_stack_copies and inline and not is_perf_7
        self._symbolizer.kernel = self._get_kernel_identity()
        # Keep no reference to the recording, so that `build_profile` can free its callchains.
        profile = build_profile(
            self._finish_recording(truncation_cause),
            self._symbolizer,
            self._get_module_identity,
            verify_binaries=True,
        )
        profile = replace(
            profile, metadata=self.decoder.features.metadata, has_optional_inlining=is_optional
        )
        profile = add_bpf_wait_metrics(add_hybrid_sums(profile, self._event_names))
        if self._scheduler_log and all(metric.name != OFF_CPU_METRIC for metric in profile.metrics):
            profile = add_switch_metrics(profile, self._scheduler_log)
        if truncation_cause is None:
            return profile
        # The truncation note comes before all others.
        note = _format_truncation_note(truncation_cause)
        return replace(profile, notes=()).with_truncation(note).with_notes(*profile.notes)

    def _finish_recording(self, truncation_cause: str | None) -> Recording:
        """Return the decoded recording, or raise an error that explains why it has no samples."""
        recording = self.decoder.finish()
        self._event_names = [event.name for event in recording.events]
        switches = recording.context_switches
        tracepoints = SchedSwitches(*self.decoder.sched_switch_table.finish())
        if recording.has_timestamps and (len(switches.time) or len(tracepoints.time)):
            exits = self.decoder.sideband.exits
            self._scheduler_log = SchedulerLog(switches, tracepoints, exits, recording.task_names)
        if any(len(event.samples.callchain) for event in recording.events):
            return recording
        if truncation_cause:
            raise self._source.make_error(f"contains no samples: {truncation_cause}; record again")
        if recording.lost_sample_count:
            raise self._source.make_error(
                f"contains no samples: all {recording.lost_sample_count:,} were lost; "
                "record with a larger buffer (-m) or a lower frequency (-F)"
            )
        raise self._source.make_error(
            "contains no samples; record for longer or at a higher frequency (-F), "
            "or use prof-record --wall if the program mostly waits"
        )

    def _identify_unwound_module(self, mapping: Mapping) -> ModuleIdentity:
        # The vDSO is identified through the kernel.
        self._symbolizer.kernel = self._get_kernel_identity()
        return self._get_module_identity(mapping)

    def _get_module_identity(self, mapping: Mapping) -> ModuleIdentity:
        """Return the identity of the file behind `mapping`, with its recorded build id."""
        listed_build_id = self.decoder.features.build_id_by_path.get(mapping.path)
        # perf reads these ids when the recording ends, so they describe the last file at a path.
        if self.decoder.sideband.is_replaced(mapping):
            listed_build_id = None
        return get_module_identity(mapping._replace(build_id=mapping.build_id or listed_build_id))

    def _get_kernel_identity(self) -> KernelIdentity:
        """Return what the records decoded so far state about the recorded kernel."""
        features, mapping = self.decoder.features, self.decoder.sideband.kernel_mapping
        kernel = KernelIdentity(
            features.build_id_by_path.get(KERNEL_MODULE),
            features.metadata.get("kernel"),
            host=features.metadata.get("host"),
            modules=tuple(self.decoder.sideband.kernel_modules),
        )
        if mapping is None:
            return kernel
        # Older versions of perf extend the mapping to the first module or the end of memory.
        size = mapping.end - mapping.offset
        return kernel._replace(
            image_size=size if 0 < size < _MAX_KERNEL_IMAGE_BYTES else None,
            build_id=kernel.build_id or mapping.build_id,
            ref_reloc_symbol=mapping.path.removeprefix(KERNEL_MODULE) or kernel.ref_reloc_symbol,
            ref_reloc_address=mapping.offset or None,
        )
