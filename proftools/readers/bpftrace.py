"""The output of bpftrace for a map such as `@[kstack, ustack, comm] = count()`.

@[
    vfs_read+5
    entry_SYSCALL_64_after_hwframe+118
,
    read+18
    main+47
, cat]: 42
"""

import re
from collections import defaultdict
from itertools import chain
from typing import NamedTuple

from proftools.model.frames import Frame, classify_module, make_unknown_frame
from proftools.model.names import decode_name
from proftools.model.profile import ProfileData
from proftools.readers.common.aggregations import MAX_KEYS, TRUNCATED_NOTE, Aggregations, Entry
from proftools.readers.common.lines import LineReader, check_stack_depth
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.common.tracer_symbols import (
    KERNEL_ENTRY_POINTS,
    MIN_KERNEL_ADDRESS,
    parse_symbol,
)

_ENTRY_START = re.compile(rb"(@\w*+)\[(.*)")
_VALUE = re.compile(rb"\s*+(\d{1,20})")
_ADDRESS = re.compile(rb"(?:0x)?((?<=0x)[\da-f]{1,16}|[\da-f]{12,16})")
_PERF_ADDRESS = re.compile(rb"([\da-f]{4,16}) ")
# A stack that is limited in depth, such as `kstack(3)`, does not reach its root. Where a key has
# two stacks, these names show which is which.
_KERNEL_NAMES = re.compile(
    r"_*(?:(?:x64|arm64|ia32|se|do)_sys_|ksys_|vfs_|ext4_|xfs_|btrfs_|tcp_|udp_|sock_|skb_|blk_"
    r"|raw_spin_|kmem_cache_|kmalloc|alloc_pages|handle_mm_fault|do_user_addr_fault|copy_user_"
    r"|rep_movs_|clear_page_|finish_task_switch|try_to_wake_up|futex_|filemap_|native_|schedule$)"
)
_USER_NAMES = re.compile(r"(?:main|_start|start_thread|_*clone3?)$|__libc_|__GI_|runtime\.|.*::")


class _PrintedEntry(NamedTuple):
    """One entry of a map, before its stacks are joined."""

    labels: tuple[str, ...]
    stacks: dict[int, list[int]]
    """The frame ids of each stack, leaf first, by its position in the key."""
    value: int
    follows_separator: bool
    start: tuple[int, bytes]
    """The number and text of the first line."""


def read_bpftrace(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read bpftrace output from `source`, with a metric for each map that has stacks."""
    lines, aggregations = LineReader(source), Aggregations(lambda text: _parse_frame(text, options))
    maps, is_truncated = _parse_maps(source, lines, aggregations)
    entries_by_name = {}
    for name, entries in maps.items():
        if any(entry.stacks for entry in entries):
            entries_by_name[name] = _join_stacks(entries, aggregations)
        else:
            lines.report_unparsed(*entries[0].start, len(entries))
    if not entries_by_name:
        if is_truncated:
            raise source.make_error("is truncated in its first stack; let bpftrace finish printing")
        raise source.make_error(
            "contains no stacks with counts; fill a map with: @[ustack] = count()"
        )
    notes = lines.format_notes("part of a stack with a count")
    profile = aggregations.build_profile(entries_by_name, notes)
    return profile.with_truncation(TRUNCATED_NOTE) if is_truncated else profile


def _parse_maps(
    source: InputStream, lines: LineReader, aggregations: Aggregations
) -> tuple[dict[str, list[_PrintedEntry]], bool]:
    """Return the entries of each map, and whether the text ends inside an entry."""
    maps: dict[str, list[_PrintedEntry]] = defaultdict(list)
    name, start, position = "", (0, b""), 0
    previous_end = "", 0
    keys: list[bytes] = []
    stacks: dict[int, list[int]] = {}
    stack: list[int] = []
    get_frame_id = aggregations.frame_id_by_line.get
    for block in lines.read_blocks():
        for line_number, line in block:
            if name and (frame_id := get_frame_id(line)) is not None:
                stack.append(frame_id)
                continue
            text = line.strip()
            if text[:1] == b"@" and (entry_start := _ENTRY_START.match(text)):
                if name:
                    lines.report_unparsed(*start, line_number - start[0])
                name, start, text = (
                    entry_start[1].decode(),
                    (line_number, line),
                    b"," + entry_start[2],
                )
                keys, stacks, stack, position = [], {}, [], 0
            if not text:
                continue
            if not name:
                if maps:
                    lines.report_unparsed(line_number, line)
                continue
            if text[0] not in b",]":
                stack.append(aggregations.add_frame(line))
                continue
            if stack:
                stacks[position], stack = stack, []
            key_text, terminator, value_text = text.rpartition(b"]:")
            new_keys = (key_text if terminator else text).split(b",", MAX_KEYS)
            keys += new_keys
            position += len(new_keys) - 1
            if not terminator:
                continue
            if value := _VALUE.fullmatch(value_text):
                labels = tuple(decode_name(key.strip()) for key in keys if key.strip())
                follows_separator = previous_end != (name, start[0] - 1)
                maps[name].append(
                    _PrintedEntry(labels, stacks, int(value[1]), follows_separator, start)
                )
            elif lines.is_unterminated and not value_text.strip():
                continue
            else:
                lines.report_unparsed(*start, line_number - start[0] + 1)
            name, previous_end = "", (name, line_number)
        check_stack_depth(source, start[0], len(stack))
    return maps, bool(name)


def _parse_frame(text: bytes, options: ReadOptions) -> Frame:
    """Parse `text`: `main+47`, `0x4011d6`, or in perf mode `4011d6 main+47 (/opt/app)`."""
    module = address = None
    if prefix := _PERF_ADDRESS.match(text):
        address, text = int(prefix[1], 16), text[prefix.end() :]
        symbol, separator, library = text.rpartition(b" (")
        if separator and library[:1] in b"/[" and library.endswith(b")"):
            text, module = symbol, None if library == b"[unknown])" else decode_name(library[:-1])
    if address_match := _ADDRESS.fullmatch(text):
        address = int(address_match[1], 16)
    kind = "kernel" if (address or 0) >= MIN_KERNEL_ADDRESS else classify_module(module)
    address = address if options.addresses else None
    if address_match or not text:
        return make_unknown_frame(module, kind, address)
    return parse_symbol(Frame(decode_name(text), module, kind, address=address))


def _join_stacks(entries: list[_PrintedEntry], aggregations: Aggregations) -> list[Entry]:
    """Give each entry one stack, leaf first: the kernel's, then the others in printed order."""
    kernel_positions = _find_kernel_positions(entries, aggregations.frames)
    joined = []
    for entry in entries:
        kernel: list[int] = []
        user: list[int] = []
        for position, stack in entry.stacks.items():
            if position in kernel_positions:
                kernel += map(aggregations.mark_as_kernel, stack)
            else:
                user += stack
        joined.append(Entry(entry.labels, (*kernel, *user), entry.value, entry.follows_separator))
    return joined


def _find_kernel_positions(entries: list[_PrintedEntry], frames: list[Frame]) -> set[int]:
    """Return the positions in a map's key that hold kernel stacks, judged from all `entries`."""
    stacks_by_position: dict[int, list[list[int]]] = defaultdict(list)
    for entry in entries:
        for position, stack in entry.stacks.items():
            stacks_by_position[position].append(stack)
    positions = set()
    for position, stacks in stacks_by_position.items():
        roots = (frames[frame_id] for frame_id in {stack[-1] for stack in stacks})
        if any(root.kind == "kernel" or KERNEL_ENTRY_POINTS.match(root.name) for root in roots):
            positions.add(position)
    if positions or len(stacks_by_position) != 2:
        return positions
    first, second = stacks_by_position
    first_score, second_score = (
        sum(
            _compute_kernel_score(frames[frame_id]) for frame_id in set(chain.from_iterable(stacks))
        )
        for stacks in stacks_by_position.values()
    )
    if first_score == second_score:
        return set()
    return {first if first_score > second_score else second}


def _compute_kernel_score(frame: Frame) -> int:
    """Return 1 if `frame` suggests kernel code, -1 if it suggests user code, and otherwise 0."""
    if _KERNEL_NAMES.match(frame.name):
        return 1
    return -1 if not frame.is_symbolized or _USER_NAMES.match(frame.name) else 0
