"""The search for the executable that wrote a gmon.out, which records only addresses."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from proftools.errors import InputError, UsageError, make_open_error
from proftools.readers.common.source import InputStream
from proftools.readers.gmon.parser import AddressFormat, GmonRecords, parse_gmon
from proftools.symbols import binaries
from proftools.symbols.elf import call_sites
from proftools.symbols.elf.file import ElfImage
from proftools.symbols.elf.symbols import STB_LOCAL, Alias, ElfSymbols, find_symbol_address
from proftools.symbols.search_paths import SymbolSearchPath, load_elf, open_elf
from proftools.symbols.symbol_table import NO_SYMBOL

_PAGE_BYTES = 4096
_MAX_LISTED_MATCHES = 3
_ADDRESS_FORMATS = [AddressFormat(order, size) for order in "<>" for size in (8, 4)]


class MatchedExecutable(NamedTuple):
    """An executable, and the records that it wrote, at the addresses of its ELF file."""

    elf: ElfImage
    symbols: ElfSymbols
    records: GmonRecords


def rank_symbol_alias(alias: Alias) -> tuple[int, ...]:
    """Return the sort key with which gprof chooses among symbols at one address."""
    return alias.binding == STB_LOCAL, not alias.is_function, min(alias.leading_underscore_count, 2)


def find_executable(
    source: InputStream, binary: str | None, search_path: SymbolSearchPath
) -> MatchedExecutable:
    """Match `source` with `binary`, or else with the only candidate executable that fits it."""
    data = source.read_all()
    if binary is not None:
        try:
            return _match_executable(data, source, load_elf(binary), search_path)
        except OSError as error:
            raise make_open_error(binary, error) from error
    matches: dict[str, MatchedExecutable] = {}
    for elf in _iterate_candidates(source, search_path):
        with suppress(InputError):
            match = _match_executable(data, source, elf, search_path)
            matches.setdefault(elf.build_id or os.path.realpath(elf.path), match)
    if len(matches) == 1:
        return next(iter(matches.values()))
    if matches:
        paths = " and ".join(
            match.elf.path for match in list(matches.values())[:_MAX_LISTED_MATCHES]
        )
        raise UsageError(
            f"{source.name} matches {paths}; specify the one that wrote it with --binary"
        )
    if _detect_address_format(data, source) is None:
        # Raise the parser's error if the file is corrupt.
        parse_gmon(data, _ADDRESS_FORMATS[0], source)
    raise source.make_error(
        "has no function names; specify the unstripped executable that wrote it with --binary"
    )


def _iterate_candidates(source: InputStream, search_path: SymbolSearchPath) -> Iterator[ElfImage]:
    """Yield the ELF files in the symbol directories and in the directory of `source`."""
    input_directories = [os.path.dirname(source.path) or "."] if source.path else []
    for directory in (*search_path.symbol_dirs, *input_directories):
        with suppress(OSError):
            for name in sorted(os.listdir(directory)):
                if elf := open_elf(os.path.join(directory, name)):
                    yield elf


def _detect_address_format(data: bytes, source: InputStream) -> AddressFormat | None:
    """Return an address format with which `data` parses completely, if there is one."""
    for address_format in _ADDRESS_FORMATS:
        with suppress(InputError):
            if parse_gmon(data, address_format, source).truncated_at is None:
                return address_format
    return None


def _match_executable(
    data: bytes, source: InputStream, elf: ElfImage, search_path: SymbolSearchPath
) -> MatchedExecutable:
    """Parse `data` as the output of `elf`, raising InputError if `elf` did not write it."""

    def make_mismatch_error(reason: str) -> InputError:
        advice = "specify the executable that wrote it, or run this one again"
        return source.make_error(f"was not written by {elf.path} ({reason}); {advice}")

    code_segments = [segment for segment in elf.load_segments if segment.executable]
    if not code_segments or not binaries.has_code(elf):
        raise make_mismatch_error("that file contains no executable code")
    try:
        records = parse_gmon(data, AddressFormat(elf.byte_order, 8 if elf.is_64_bit else 4), source)
    except InputError:
        if detected := _detect_address_format(data, source):
            order = "little" if detected.byte_order == "<" else "big"
            raise make_mismatch_error(
                f"it comes from a {detected.address_bytes * 8}-bit {order}-endian executable"
            ) from None
        raise
    symbol_file = binaries.find_symbol_file(elf, elf.path, search_path)
    if symbol_file is None:
        raise InputError(
            f"{elf.path} is stripped; specify an unstripped copy, "
            "or put its debug file in a --symbol-dir"
        )
    if records.histograms:
        low = min(histogram.low for histogram in records.histograms)
        high = max(histogram.high for histogram in records.histograms)
        code_end = find_symbol_address(symbol_file, "etext") or _find_code_end(elf)
        # The range is aligned to 4-byte bins. Before glibc 2.27 it included a PIE's load bias.
        load_bias = high - (code_end if high == code_end else code_end + 3 & ~3)
        is_relocated = (
            elf.is_position_independent and load_bias > 0 and load_bias % _PAGE_BYTES == 0
        )
        starts_before_entry = elf.load_segments[0].address <= low - load_bias <= elf.entry
        if (load_bias and not is_relocated) or not starts_before_entry:
            raise make_mismatch_error(
                f"it covers {low:#x}-{high:#x}, but the code ends at {code_end:#x}"
            )
        records = _subtract_load_bias(records, load_bias)
    symbols = ElfSymbols(elf, symbol_file, rank_symbol_alias)
    if (address := _find_mismatched_callee(elf, symbols, records)) is not None:
        raise make_mismatch_error(
            f"it counts calls at {address:#x}, where the executable has no call to mcount"
        )
    return MatchedExecutable(elf, symbols, records)


def _find_code_end(elf: ElfImage) -> int:
    return max(
        (section.address + section.size for section in elf.sections if section.executable),
        default=0,
    )


def _subtract_load_bias(records: GmonRecords, load_bias: int) -> GmonRecords:
    """Return `records` with `load_bias` subtracted from every address."""
    return records._replace(
        histograms=[
            histogram._replace(low=histogram.low - load_bias, high=histogram.high - load_bias)
            for histogram in records.histograms
        ],
        callers=records.callers - np.uint64(load_bias),
        callees=records.callees - np.uint64(load_bias),
    )


def _find_mismatched_callee(elf: ElfImage, symbols: ElfSymbols, records: GmonRecords) -> int | None:
    """Return a callee address in `records` that `elf` cannot have recorded, if there is one.

    This detects a rebuilt executable of the same size. A valid address follows a call to mcount
    or, in a sum written by `gprof -s`, is the start of a function.
    """
    symbol_ids = symbols.find_indices(records.callees)
    callees, symbol_ids = (
        records.callees[symbol_ids != NO_SYMBOL],
        symbol_ids[symbol_ids != NO_SYMBOL],
    )
    if len(callees) == 0:
        return int(records.callees[0]) if len(records.callees) and not records.histograms else None
    if not elf.is_x86:
        return None
    is_consistent = (symbols.starts[symbol_ids] == callees) | call_sites.decode_call_sites(
        elf, callees
    ).is_call
    return None if is_consistent.all() else int(callees[~is_consistent][0])
