"""Folded stacks: `main;load;read 300`, or `main;load;read 300 450` for before and after."""

import re
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from proftools import limits
from proftools.arrays.columns import make_constant_array, sum_by_group
from proftools.arrays.growable import GrowableArray
from proftools.arrays.interner import Interner
from proftools.arrays.interning import StackInterner, extract_slices
from proftools.arrays.ragged import concatenate_ranges, lengths_to_offsets
from proftools.arrays.types import BoolArray, IntArray, WeightArray
from proftools.model.names import decode_name
from proftools.model.profile import Metric, ProfileData
from proftools.model.sample_builders import promote_on_overflow
from proftools.model.stacks import Samples, Stacks, Thread
from proftools.readers.common.chunks import (
    Chunk,
    ParseCache,
    read_chunks,
    scan_chunks,
)
from proftools.readers.common.lines import TRUNCATED_LINE_NOTE, UnparsedLines, check_stack_depth
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.folded.callers import Callers, scan_callers
from proftools.readers.folded.counts import (
    COUNT_PATTERN,
    BaselineCounts,
    find_baseline_counts,
    quote_name,
)
from proftools.readers.folded.frames import parse_frames
from proftools.readers.folded.leaves import MAX_INTEGER_DIGITS, LeafFields, split_leaf_and_count
from proftools.readers.folded.prose import LineMap, find_prose, is_message

# Memory profilers write a negative count for a deallocation.
_SIGNED_COUNT = re.compile(rb"-?(?:%b)" % COUNT_PATTERN.pattern)
_MAX_COUNT = 1e100
# A chunk has only one leaf per line, which is too few for the wider size classes to pay off.
_MAX_LEAF_ROW_WIDTH = 64


class _Rows(NamedTuple):
    """The lines that have a stack and a count."""

    stacks: Stacks
    names: list[bytes]
    """The text of each frame id in `stacks`."""
    stack_ids: IntArray
    weights: WeightArray

    def delete(self, indices: IntArray) -> _Rows:
        """Return the rows without those at `indices`, and without unused stacks and names."""
        used_stacks, stack_ids = np.unique(np.delete(self.stack_ids, indices), return_inverse=True)
        depths = self.stacks.depths[used_stacks]
        starts = self.stacks.offsets[used_stacks]
        frame_ids = self.stacks.frame_ids[concatenate_ranges(starts, depths)]
        is_used = np.bincount(frame_ids, minlength=len(self.names)) > 0
        frame_ids = lengths_to_offsets(is_used).astype(np.int32)[frame_ids]
        return _Rows(
            Stacks(frame_ids, lengths_to_offsets(depths), self.stacks.threads, ()),
            list(compress(self.names, is_used)),
            stack_ids.astype(np.int32),
            np.delete(self.weights, indices),
        )

    def format_stack(self, stack_id: int) -> bytes:
        """Return the stack `stack_id` as folded text."""
        start, end = self.stacks.offsets[stack_id : stack_id + 2]
        frame_ids = self.stacks.frame_ids[start:end].tolist()
        return b";".join(self.names[frame_id] for frame_id in frame_ids)


def read_folded(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read folded stacks from `source`, as a comparison if every line has two counts."""
    return _parse_text(source).build_profile(allow_comparison=True)


def read_single_count(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read `source` as gprof2dot's `-f collapse` does: only a line's last number is a count."""
    return _parse_text(source).build_profile(allow_comparison=False)


def _parse_text(source: InputStream) -> _FoldedParser:
    """Scan the chunks of `source` in parallel, and return a parser that holds their lines."""
    parser = _FoldedParser(source)
    scanned_chunks = scan_chunks(
        read_chunks(source),
        lambda: partial(_scan_chunk, source, ParseCache(parser.name_ids.intern_all)),
    )
    for chunk, fields in scanned_chunks:
        if fields is None:
            parser.add_blank_lines(len(chunk.starts))
        else:
            parser.add_chunk(chunk, *fields)
    return parser


def _scan_chunk(
    source: InputStream, name_cache: ParseCache, chunk: Chunk
) -> tuple[Chunk, tuple[Callers, LeafFields] | None]:
    """Return `chunk` with the fields of its lines, or with None if all of them are empty."""
    if chunk.is_blank:
        return chunk, None
    # Splitting a line takes about 100 bytes for each frame, so the depth is checked first.
    for index in np.flatnonzero(chunk.ends - chunk.starts >= limits.MAX_STACK_DEPTH).tolist():
        line = chunk.buffer[chunk.starts[index] : chunk.ends[index]]
        frame_count = int(np.count_nonzero(line == ord(";"))) + 1
        check_stack_depth(source, chunk.first_line_number + index, frame_count)
    callers = scan_callers(name_cache, chunk)
    return chunk, (callers, split_leaf_and_count(chunk.buffer, callers.leaf_starts, chunk.ends))


def _extract_counts(chunk: Chunk, leaves: LeafFields, line_mask: BoolArray) -> list[bytes]:
    """Return the text of the count in each line that `line_mask` selects."""
    starts, ends = leaves.count_starts[line_mask], leaves.count_ends[line_mask]
    return extract_slices(chunk.buffer, starts, ends)


class _FoldedParser:
    """Collects the scanned chunks of one input, in order, and builds its profile."""

    def __init__(self, source: InputStream) -> None:
        self._source = source
        self.name_ids = Interner[bytes]()
        self._leaf_cache = ParseCache(self.name_ids.intern_all, max_row_width=_MAX_LEAF_ROW_WIDTH)
        self._stacks = StackInterner()
        self._stack_ids = GrowableArray(np.int32)
        self._weights: list[WeightArray] = []
        self._unparsed_lines = UnparsedLines()
        self._line_map = LineMap()
        self._is_truncated = False
        self._ends_without_newline = False

    def add_blank_lines(self, line_count: int) -> None:
        self._line_map.extend(np.zeros(line_count, bool), np.ones(line_count, bool))

    def add_chunk(self, chunk: Chunk, callers: Callers, leaves: LeafFields) -> None:
        """Add a row for each line of `chunk` that has a stack and a count."""
        caller_ids = callers.names.resolve_values().take(callers.name_indices)
        caller_counts = callers.counts
        is_row = self._classify_lines(chunk, caller_counts, leaves)
        if not is_row.any():
            return
        if not is_row.all():
            caller_ids = caller_ids[np.repeat(is_row, caller_counts)]
            caller_counts = caller_counts[is_row]
        leaf_ids = self._leaf_cache.parse_slices(
            chunk.buffer, leaves.name_starts[is_row], leaves.name_ends[is_row]
        )
        frame_ids = np.insert(caller_ids, np.cumsum(caller_counts), leaf_ids)
        self._stack_ids.extend(self._stacks.add(frame_ids, lengths_to_offsets(caller_counts + 1)))
        self._ends_without_newline = chunk.is_unterminated
        if leaves.is_integer[is_row].all():
            self._weights.append(leaves.integer_counts[is_row])
        else:
            self._weights.append(self._parse_counts(_extract_counts(chunk, leaves, is_row)))

    def _classify_lines(
        self, chunk: Chunk, caller_counts: IntArray, leaves: LeafFields
    ) -> BoolArray:
        """Return which lines have a count. Report the others, unless they precede all stacks."""
        is_blank = leaves.count_ends == chunk.starts
        is_row = leaves.is_integer.copy()
        needs_match = ~(is_row | is_blank)
        counts = _extract_counts(chunk, leaves, needs_match)
        is_row[needs_match] = [bool(_SIGNED_COUNT.fullmatch(count)) for count in counts]
        # py-spy writes an empty stack as a space and a count. In `main;5`, 5 is a name.
        is_row &= leaves.count_starts > leaves.name_starts
        # A name may also start with #, so a line with a count is a comment only after `# `.
        has_space = (chunk.buffer[chunk.starts + 1] == ord(" ")) & (caller_counts == 0)
        is_comment = (chunk.buffer[chunk.starts] == ord("#")) & (~is_row | has_space)
        is_row &= ~is_comment
        is_unparsed = ~(is_row | is_comment | is_blank)
        if not self._weights and is_row.any():
            first_row = int(is_row.argmax())
            is_unparsed[:first_row] &= caller_counts[:first_row] > 0
        if chunk.is_unterminated and is_unparsed[0] and self._is_partial_stack(chunk.get_line(0)):
            self._is_truncated = True
        else:
            chunk.report_lines(np.flatnonzero(is_unparsed), self._unparsed_lines)
        self._line_map.extend(is_row, is_blank)
        return is_row

    def _is_partial_stack(self, line: bytes) -> bool:
        """Return whether the last `line` starts a stack, rather than being a prompt or similar."""
        root, separator, _ = line.strip().partition(b";")
        if separator:
            return not is_message(root)
        return any(name.startswith(root) for name in self.name_ids)

    def _parse_counts(self, texts: list[bytes]) -> WeightArray:
        """Parse `texts` as integers if all of them are, and otherwise as floats."""
        joined = b" ".join(texts)
        if joined.translate(None, b" -").isdigit() and max(map(len, texts)) <= MAX_INTEGER_DIGITS:
            return np.array(list(map(int, texts)), np.int64)
        if ambiguous := re.search(rb"(?<![^ ])-?[1-9]\d{0,2},\d{3}(?![^ ])", joined):
            raise self._source.make_error(
                f"has the count {decode_name(ambiguous[0])}, whose comma may be a thousands or a "
                "decimal separator; write counts with a decimal point and no other separator"
            )
        counts = np.array(list(map(float, joined.replace(b",", b".").split())))
        largest_index = int(np.abs(counts).argmax())
        if abs(counts[largest_index]) > _MAX_COUNT:
            raise self._source.make_error(
                f"has the count {quote_name(texts[largest_index])}, which is above 1e100; "
                "check that it contains folded stacks"
            )
        return counts

    def build_profile(self, *, allow_comparison: bool) -> ProfileData:
        """Return the profile. If `allow_comparison`, lines with two counts give two metrics."""
        rows, prose_notes = self._collect_rows()
        baseline = None
        baseline_notes: tuple[str, ...] = ()
        if allow_comparison:
            rows, baseline, baseline_notes = self._find_baseline(rows)
        weights_by_metric = {"": rows.weights}
        if baseline is not None:
            name_ids = Interner((name, index) for index, name in enumerate(rows.names))
            leaf_ids = np.take(name_ids.intern_all(baseline.names), baseline.index_by_stack)
            rows.stacks.frame_ids[rows.stacks.offsets[1:] - 1] = leaf_ids
            rows = rows._replace(names=list(name_ids))
            counts_by_stack = self._parse_counts(baseline.counts)[baseline.index_by_stack]
            weights_by_metric = {"after": rows.weights, "before": counts_by_stack[rows.stack_ids]}
        samples_by_metric = {
            name: self._build_samples(rows, weights) for name, weights in weights_by_metric.items()
        }
        stacks = rows.stacks
        unparsed_notes = self._unparsed_lines.format_notes("a stack and a count")
        profile = ProfileData(
            # Pasting indents lines, and concatenating files leaves byte-order marks.
            parse_frames([decode_name(name).lstrip("\ufeff \t") for name in rows.names]),
            tuple(
                Metric(name, None, samples.total, has_placeholder_name=baseline is not None)
                for name, samples in samples_by_metric.items()
            ),
            Stacks(
                stacks.frame_ids, stacks.offsets, stacks.threads, tuple(samples_by_metric.values())
            ),
            baseline_index=None if baseline is None else 1,
            notes=unparsed_notes + prose_notes + baseline_notes,
        )
        if self._is_truncated:
            return profile.with_truncation(TRUNCATED_LINE_NOTE)
        return profile

    def _find_baseline(self, rows: _Rows) -> tuple[_Rows, BaselineCounts | None, tuple[str, ...]]:
        """Return the complete `rows`, their baseline counts if they are a comparison, and notes."""
        baseline, notes = find_baseline_counts(rows.stacks, rows.stack_ids, rows.names)
        if baseline is not None or not notes or not self._ends_without_newline:
            return rows, baseline, notes
        # This may be a comparison that is truncated between the two counts of its last line.
        complete = rows.delete(np.array([-1]))
        baseline, remaining_notes = find_baseline_counts(
            complete.stacks, complete.stack_ids, complete.names
        )
        if baseline is None or remaining_notes:
            return rows, None, notes
        self._is_truncated = True
        return complete, baseline, ()

    def _collect_rows(self) -> tuple[_Rows, tuple[str, ...]]:
        """Return the rows that are not prose, and notes."""
        no_stacks_error = self._source.make_error(
            "contains no folded stacks; each line should read like: main;load;read 300"
        )
        if not self._weights:
            raise no_stacks_error
        frame_ids, offsets = self._stacks.finish()
        rows = _Rows(
            Stacks(frame_ids, offsets, [Thread()], ()),
            list(self.name_ids),
            self._stack_ids.finish(),
            np.concatenate(self._weights),
        )
        prose_rows, notes = find_prose(rows.stacks, rows.stack_ids, rows.names, self._line_map)
        if len(prose_rows) == len(rows.stack_ids):
            raise no_stacks_error
        if len(prose_rows) == 0:
            return rows, notes
        self._unparsed_lines.add(
            self._line_map.get_line_number(prose_rows[0]),
            rows.format_stack(rows.stack_ids[prose_rows[0]]),
            len(prose_rows),
        )
        if prose_rows[-1] == len(rows.stack_ids) - 1:
            self._ends_without_newline = False
        rows = rows.delete(prose_rows)
        weights = rows.weights
        # The only fractional counts may have been in the prose.
        if weights.dtype.kind == "f" and not (weights % 1).any() and weights.max() < 2**53:
            rows = rows._replace(weights=weights.astype(np.int64))
        return rows, notes

    def _build_samples(self, rows: _Rows, weights: WeightArray) -> Samples:
        """Return a sample for each of `rows` or, if one of `weights` is negative, each stack."""
        stack_ids = rows.stack_ids
        if weights.min() < 0:
            weights = weights.astype(promote_on_overflow(np.abs(weights)).dtype)
            weights = sum_by_group(stack_ids, weights, len(rows.stacks)).round(9)
            stack_ids = np.arange(len(rows.stacks), dtype=np.int32)
            lowest_id = int(weights.argmin())
            if weights[lowest_id] < 0:
                raise self._source.make_error(
                    f"has counts that sum to {weights[lowest_id]} for the stack "
                    f"{quote_name(rows.format_stack(lowest_id))}, and a cost cannot be negative; "
                    "keep the positive counts with: grep -v ' -[0-9.]*$'"
                )
        return Samples(
            stack_ids, make_constant_array(0, len(stack_ids)), promote_on_overflow(weights)
        )
