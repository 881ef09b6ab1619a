"""The text that `perf script` prints, with any choice of fields."""

import re
from dataclasses import replace

import numpy as np

from proftools.arrays.interner import Interner
from proftools.arrays.types import IntArray
from proftools.formats.perf import assign_process_names, build_event_metric, select_default_event
from proftools.formats.perf_hybrid import add_hybrid_sums
from proftools.formats.perf_waits import add_bpf_wait_metrics
from proftools.model.frames import Frame, intern_frame_lists
from proftools.model.names import decode_name
from proftools.model.profile import ProfileData
from proftools.model.stacks import Stacks, Thread
from proftools.model.units import format_count
from proftools.readers.common.chunks import Chunk, read_chunks, scan_chunks
from proftools.readers.common.lines import TRUNCATED_LINE_NOTE, UnparsedLines
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.perf_script import normalization
from proftools.readers.perf_script.deferred import has_deferred_callchains, join_deferred_callchains
from proftools.readers.perf_script.dialect import detect_dialect, peek_first_samples
from proftools.readers.perf_script.frames import JOINED_LINE, FrameTable, split_module
from proftools.readers.perf_script.layout import (
    BLANK,
    COMMENT,
    FRAME,
    HEADER,
    IGNORED,
    LOST,
    SOURCE_LINE,
    UNKNOWN,
    Dialect,
    parse_layout,
)
from proftools.readers.perf_script.samples import (
    EVENT_ROW,
    NO_EVENT,
    NO_FRAME,
    WEIGHT_ROW,
    ParsedLines,
    SampleAssembler,
)
from proftools.readers.perf_script.scanner import ChunkScanner, FieldParsers, ScannedChunk
from proftools.readers.perf_script.threads import parse_thread, unify_threads
from proftools.readers.perf_script.validation import SampleValidator, find_unparsed_samples
lazy from proftools.readers.perf_script.expansion import expand_runs

# The comments of `perf script --header`, such as `# os release : 6.8.0`.
_METADATA_KEY_BY_LABEL = frozendict(
    {"cmdline": "command", "hostname": "host", "os release": "kernel", "arch": "architecture"}
)


def read_perf_script(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read `perf script` text from `source`, with a metric for each event."""
    head = peek_first_samples(source)
    chunks = read_chunks(source)
    if normalization.needs_normalization(head):
        head = normalization.normalize_text(head)
        chunks = map(normalization.normalize_chunk, chunks)
    if has_deferred_callchains(head):
        chunks = join_deferred_callchains(chunks)
    dialect = detect_dialect(head)
    parser = _PerfScriptParser(source, options, dialect)
    for scanned in scan_chunks(chunks, lambda: parser.create_scanner().scan_chunk):
        parser.add_chunk(scanned)
    return add_bpf_wait_metrics(add_hybrid_sums(parser.build_profile()))


class _PerfScriptParser:
    """Validates the scanned chunks of one input, in order, and builds its profile."""

    def __init__(self, source: InputStream, options: ReadOptions, dialect: Dialect) -> None:
        self._source = source
        self._options = options
        self._dialect = dialect
        self._parse_times = dialect.has_times and options.times
        self._validator = SampleValidator(source)
        self.frame_table = FrameTable(options)
        self._thread_ids = Interner[Thread]()
        self._event_ids = Interner[str]()
        self._unparsed_lines = UnparsedLines()
        self._lost_count_by_record = {b"LOST": 0, b"LOST_SAMPLES": 0}
        self._metadata: dict[str, str] = {}
        self._has_started = False
        """Whether the header of the first sample has been read."""
        self._is_last_line_truncated = False
        self._last_kind = BLANK
        self._mixed_times_scanner: ChunkScanner | None = None
        thread, event = 0, NO_EVENT
        if dialect.is_headerless:
            thread, event = self._thread_ids[Thread()], self._event_ids[""]
        self._assembler = SampleAssembler(
            self.frame_table, dialect, thread, event, keep_times=options.times
        )

    def create_scanner(self) -> ChunkScanner:
        """Return a new scanner for the current dialect, whose ids refer to this parser's tables."""
        parsers = FieldParsers(
            symbols=self.frame_table.parse_symbols,
            locations=self.frame_table.parse_locations,
            threads=self._parse_threads,
            events=self._parse_events,
        )
        return ChunkScanner(self._dialect, parsers, parse_times=self._parse_times)

    def _parse_threads(self, texts: list[bytes]) -> list[int]:
        has_ids = self._dialect.has_thread_ids
        return [self._thread_ids[parse_thread(text, has_ids=has_ids)] for text in texts]

    def _parse_events(self, names: list[bytes]) -> list[int]:
        return [self._event_ids[decode_name(name)] for name in names]

    def add_chunk(self, scanned: ScannedChunk) -> None:
        """Validate the lines of `scanned`, and pass them to the sample assembler."""
        if scanned.chunk.is_unterminated and self._is_truncated_line(scanned.chunk.get_line(0)):
            self._is_last_line_truncated = True
            return
        scanned = self._rescan_mixed_times(scanned)
        lines = self._resolve_lines(scanned)
        if (lines.ids == JOINED_LINE).any():
            scanned, lines = self._split_joined_lines(scanned.chunk, lines)
        chunk = scanned.chunk
        self._validator.check_depth(chunk, lines.kinds)
        self._validator.check_periods(chunk, lines.kinds, lines.headers[WEIGHT_ROW])
        self._parse_lost_records(chunk, lines.kinds)
        self._parse_comments(chunk, lines.kinds)
        lines = self._skip_unparsed_lines(chunk, lines)
        has_period = scanned.headers.has_period
        skipped_header_count = len(has_period) - lines.headers.shape[1]
        self._validator.count_headers(lines.headers[EVENT_ROW], has_period[skipped_header_count:])
        self._assembler.add_lines(lines)

    def _is_truncated_line(self, line: bytes) -> bool:
        """Return whether `line`, the unterminated last line, lacks more than its terminator."""
        kind = parse_layout(line, self._dialect).kind
        if kind == HEADER and self._dialect.has_callchains and self._has_started:
            return bool(line.strip())
        if kind not in (FRAME, HEADER):
            return kind == UNKNOWN and self._has_started
        _, module = split_module(decode_name(line).strip())
        return module is None and any(frame.module for frame in self.frame_table.frames)

    def _rescan_mixed_times(self, scanned: ScannedChunk) -> ScannedChunk:
        """Accept headers with and without a time, from the first chunk that needs it onward."""
        if self._mixed_times_scanner is None:
            if not find_unparsed_samples(scanned.chunk, scanned.kinds, self._last_kind):
                return scanned
            self._dialect = self._dialect._replace(has_mixed_times=True)
            self._mixed_times_scanner = self.create_scanner()
        return self._mixed_times_scanner.scan_chunk(scanned.chunk)

    def _resolve_lines(self, scanned: ScannedChunk) -> ParsedLines:
        """Convert the interned fields of `scanned` to frame, location, thread and event ids."""
        ids = np.full(len(scanned.kinds), NO_FRAME, np.int32)
        ids[scanned.aligned_lines] = scanned.aligned_symbols.resolve_values()
        ids[scanned.unaligned_lines] = scanned.unaligned_symbols.resolve_values()
        ids[scanned.location_lines] = scanned.locations.resolve_values()
        addresses = np.zeros(len(ids), np.uint64)
        addresses[scanned.unaligned_lines] = scanned.unaligned_addresses
        if self.frame_table.needs_addresses:
            addresses[scanned.aligned_lines] = scanned.parse_aligned_addresses()
        fields = scanned.headers
        threads, events = fields.threads.resolve_values(), fields.events.resolve_values()
        headers = np.vstack((threads, events, fields.weights, fields.times))
        return ParsedLines(scanned.kinds, ids, addresses, headers)

    def _split_joined_lines(
        self, chunk: Chunk, lines: ParsedLines
    ) -> tuple[ScannedChunk, ParsedLines]:
        """Scan `chunk` again with a newline between each pair of concatenated texts."""
        joined_indices = np.flatnonzero(lines.ids == JOINED_LINE).tolist()
        chunk = normalization.split_joined_lines(chunk, joined_indices)
        scanned = self.create_scanner().scan_chunk(chunk)
        lines = self._resolve_lines(scanned)
        if (is_joined := lines.ids == JOINED_LINE).any():
            line_number = chunk.first_line_number + is_joined.argmax()
            raise self._source.make_error(
                f"has a frame and a sample header in line {line_number}; "
                "end each text with a newline before joining them"
            )
        return scanned, lines

    def _parse_lost_records(self, chunk: Chunk, kinds: IntArray) -> None:
        """Add up the lost samples that the records in `chunk` report."""
        for line in map(chunk.get_line, np.flatnonzero(kinds == LOST).tolist()):
            if match := re.search(rb"PERF_RECORD_(LOST(?:_SAMPLES)?).*\blost\D*(\d+)", line):
                self._lost_count_by_record[match[1]] += int(match[2])

    def _parse_comments(self, chunk: Chunk, kinds: IntArray) -> None:
        """Store the metadata that the comments in `chunk` contain."""
        for line in map(chunk.get_line, np.flatnonzero(kinds == COMMENT).tolist()):
            label, _, value = decode_name(line[1:]).partition(":")
            if key := _METADATA_KEY_BY_LABEL.get(label.strip()):
                self._metadata[key] = value.strip()

    def _skip_unparsed_lines(self, chunk: Chunk, lines: ParsedLines) -> ParsedLines:
        """Ignore the `lines` above the first sample, and report the unparsed ones below it."""
        kinds, headers = lines.kinds, lines.headers
        follows_blank = np.concatenate(([self._last_kind], kinds[:-1])) == BLANK
        self._validator.check_unparsed_samples(chunk, kinds, self._last_kind)
        self._last_kind = kinds[-1]
        is_header_position = follows_blank & np.append(kinds[1:] == FRAME, [False])
        if not self._has_started:
            starts_sample = kinds == HEADER
            if self._dialect.has_callchains and not self._dialect.has_times:
                # Any text can be parsed as an untimed header, so a frame must follow it.
                non_blank = np.flatnonzero(kinds != BLANK)
                starts_sample[non_blank[:-1]] &= kinds[non_blank[1:]] == FRAME
            self._has_started = bool(starts_sample.any())
            preamble = kinds[: starts_sample.argmax()] if self._has_started else kinds
            headers = headers[:, np.count_nonzero(preamble == HEADER) :]
            preamble[preamble != FRAME] = IGNORED
        # A non-header line between a blank line and a frame is unparsed, even if it is a comment.
        is_unparsed = (is_header_position & (kinds > SOURCE_LINE)) | (kinds == UNKNOWN)
        chunk.report_lines(np.flatnonzero(is_unparsed), self._unparsed_lines)
        return lines._replace(headers=headers)

    def build_profile(self) -> ProfileData:
        """Return the profile, after the last chunk has been added."""
        assembler = self._assembler
        assembler.flush()
        event_names = list(self._event_ids)
        self._validator.check_periods_present(event_names)
        builders = assembler.builders_by_event
        if not builders:
            raise self._source.make_error(
                "contains no samples; record for longer, and print them with plain perf script"
            )
        notes = self._unparsed_lines.format_notes("perf script output")
        if orphan_count := assembler.orphan_frame_count:
            notes += (f"skipped {format_count(orphan_count, 'frame')} without a sample header",)

        samples_by_event = {event: builders.pop(event).finish() for event in sorted(builders)}
        if self._dialect.has_mixed_times:
            notes += ("only some samples have a time, so all times are dropped",)
            for event, samples in samples_by_event.items():
                samples_by_event[event] = replace(samples, time=None)
        self._validator.merge_unnamed_event(event_names, samples_by_event)
        metrics = tuple(
            build_event_metric(event_names[event], samples, self._validator.has_period(event))
            for event, samples in samples_by_event.items()
        )
        sample_tables = tuple(samples_by_event.values())
        threads = assign_process_names(unify_threads(list(self._thread_ids)))
        frame_ids, offsets = assembler.stacks.finish()
        stacks = Stacks(frame_ids, offsets, threads, sample_tables)
        frames, lookup_notes = self.frame_table.frames, list[str]()
        if self.frame_table.needs_addresses or any("->" in frame.name for frame in frames):
            frames, stacks, lookup_notes = self._expand_runs(stacks)
        profile = ProfileData(
            frames,
            metrics,
            stacks,
            metric_index=select_default_event(sample_tables),
            notes=(*notes, *self._validator.notes, *lookup_notes),
            # The two types of record count the same losses.
            lost_sample_count=max(self._lost_count_by_record.values()),
            metadata=self._metadata,
        )
        return self._report_truncation(profile)

    def _expand_runs(self, stacks: Stacks) -> tuple[list[Frame], Stacks, list[str]]:
        """Return the frames of the address runs in `stacks`, the stacks of those, and notes."""
        is_used = np.zeros(len(self.frame_table.frames), bool)
        is_used[stacks.frame_ids] = True
        runs = list(map(self.frame_table.get_run, np.flatnonzero(is_used).tolist()))
        frame_lists, notes = expand_runs(
            runs, self._options, in_chains=self._dialect.has_callchains
        )
        frames, id_lists = intern_frame_lists(frame_lists)
        stacks = stacks.remap_frames(np.cumsum(is_used) - 1).expand_frames(id_lists)
        return frames, stacks, notes

    def _report_truncation(self, profile: ProfileData) -> ProfileData:
        """Return `profile` with a note if the text ends inside a line or a sample."""
        if self._is_last_line_truncated:
            return profile.with_truncation(TRUNCATED_LINE_NOTE)
        last_root_id, known_root_ids = (
            self._assembler.last_root_id,
            self._assembler.earlier_root_ids,
        )
        if self._last_kind == HEADER:
            # Without headers, a blank line has this kind. A header may also end in its only frame.
            is_open = not self._dialect.is_headerless and last_root_id == NO_FRAME
        else:
            is_open = self._last_kind in (FRAME, SOURCE_LINE)
        if not (is_open and self._dialect.has_callchains):
            return profile
        note = "no blank line ends the text, so it may be truncated in its last stack"
        # Editors remove a final blank line. The last stack then still ends in a known root.
        frames = self.frame_table.frames
        known_roots = {frames[root_id] for root_id in known_root_ids}
        if last_root_id == NO_FRAME or (known_roots and frames[last_root_id] not in known_roots):
            return profile.with_truncation(note)
        return profile.with_notes(note)
