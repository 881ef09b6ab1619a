"""Lookup of source lines and inlined functions with GNU addr2line or llvm-addr2line."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from proftools.errors import UnsupportedError
from proftools.symbols.binutils import BinutilsRun, run_binutils_program
from proftools.symbols.elf.file import ElfImage

_GNU_ADDR2LINE, _LLVM_ADDR2LINE = "addr2line", "llvm-addr2line"
_POSITION = re.compile(r"(.+):([1-9]\d{0,9})(?: \(discriminator \d+\))?")


class SourceLocation(NamedTuple):
    """A function and a source line within it."""

    function: str
    """The mangled name, or an empty string if it is unknown."""
    file: str | None
    line: int | None
    disambiguator: int = 0
    """Distinguishes functions with the same name, like `Frame.disambiguator`."""


class SourceLocationLookup:
    """A lookup in `debug_file` with the tools that read it correctly.

    With `exact_files`, source files matter as well as function names.
    """

    def __init__(self, debug_file: ElfImage, *, exact_files: bool) -> None:
        programs, self._file_run = (_GNU_ADDR2LINE, _LLVM_ADDR2LINE), None
        # Clang's DWARF 5 refers to strings and address ranges by index. GNU addr2line ignores
        # such ranges, and so omits the inlined functions whose code is not contiguous.
        if debug_file.get_section(".debug_str_offsets"):
            programs = _LLVM_ADDR2LINE, _GNU_ADDR2LINE
        elif exact_files and shutil.which(_LLVM_ADDR2LINE) and _misreads_first_file():
            # LLVM supplies only the files, because it names an outermost function by its symbol.
            self._file_run = _Addr2lineRun((_LLVM_ADDR2LINE,), debug_file.path)
        self._run = _Addr2lineRun(programs, debug_file.path)

    def submit(self, addresses: Sequence[int]) -> None:
        """Start looking up the ELF `addresses` in the background."""
        self._run.submit(addresses)
        if self._file_run:
            self._file_run.submit(addresses)

    def finish(self, addresses: Sequence[int]) -> list[list[SourceLocation]]:
        """Return the inline stack of each of the ELF `addresses`, outermost first."""
        self.submit(addresses)
        inline_stacks = self._run.finish(addresses)
        if self._file_run:
            with suppress(UnsupportedError):
                for stack, other in zip(
                    inline_stacks, self._file_run.finish(addresses), strict=True
                ):
                    if stack and other and stack[-1].line == other[-1].line:
                        stack[-1] = stack[-1]._replace(file=other[-1].file)
        return inline_stacks


@cache
def _misreads_first_file() -> bool:
    """Return whether GNU addr2line is a version that has binutils bug 30783.

    In DWARF 5, it attributes the lines of a unit's first header to the unit's own source file.
    """
    with suppress(UnsupportedError):
        version = run_binutils_program((_GNU_ADDR2LINE,), ["--version"])
        return bool(re.match(r"GNU .* 2\.4[01]\b", version))
    return False


class _Addr2lineRun:
    """One run of `programs` on the file `path`, which works while more addresses are found."""

    def __init__(self, programs: Sequence[str], path: str) -> None:
        self._run = BinutilsRun(programs, ["-a", "-f", "-i", "-e", os.path.abspath(path)])
        self._index_by_address: dict[int, int] = {}

    def submit(self, addresses: Iterable[int]) -> None:
        """Start looking up the ELF `addresses` in the background."""
        indices, request = self._index_by_address, []
        for address in addresses:
            if address not in indices:
                indices[address] = len(indices)
                # Each address is queried twice, because the first response of GNU addr2line gives
                # an inlined local C++ function the name of its enclosing function.
                request.append(f"{address:#x}\n" * 2)
        self._run.write("".join(request))

    def finish(self, addresses: Sequence[int]) -> list[list[SourceLocation]]:
        """End the run, and return the inline stack of each of the ELF `addresses`.

        An inline stack has the location in the enclosing function first, followed by the locations
        in the functions inlined into it. addr2line prints them in the opposite order:

            0x0000000000001189
            square
            /src/app.c:4 (discriminator 2)
            main
            /src/app.c:12
        """
        self.submit(addresses)
        responses = re.split(r"\n0x[0-9a-f]+(?=\n)", "\n" + self._run.finish())[2::2]
        if len(responses) != len(self._index_by_address):
            raise UnsupportedError(
                f"addr2line resolved {len(responses)} of {len(self._index_by_address)} addresses"
            )
        parse_location = cache(_parse_location)
        inline_stacks = []
        for address in addresses:
            lines = responses[self._index_by_address[address]].split("\n")
            locations = list(map(parse_location, lines[1::2], lines[2::2], strict=False))
            inline_stacks.append(locations[::-1])
        return inline_stacks


def look_up_source_locations(
    debug_file: ElfImage, addresses: Sequence[int]
) -> list[list[SourceLocation]]:
    """Return the inline stack of each of the ELF `addresses` in `debug_file`, outermost first."""
    return SourceLocationLookup(debug_file, exact_files=True).finish(addresses)


def find_defining_files(debug_file: ElfImage, addresses: Sequence[int]) -> dict[int, str]:
    """Return the source file, where it is known, of the function at each of the ELF `addresses`."""
    try:
        run = _Addr2lineRun((_LLVM_ADDR2LINE, _GNU_ADDR2LINE), debug_file.path)
        inline_stacks = run.finish(addresses)
    except UnsupportedError:
        return {}
    return {
        address: file
        for address, stack in zip(addresses, inline_stacks, strict=True)
        if stack and (file := stack[0].file)
    }


def _parse_location(function: str, position: str) -> SourceLocation:
    """Parse a `position` such as `app.c:4 (discriminator 2)`. `??:0` and `app.c:?` are unknown."""
    if function == "??":
        function = ""
    match = _POSITION.fullmatch(position)
    if match is None or match[1] == "??":
        return SourceLocation(function, None, None)
    return SourceLocation(function, os.path.normpath(match[1]), int(match[2]))
