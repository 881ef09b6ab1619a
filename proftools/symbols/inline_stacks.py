"""Lookup of inline stacks in a debug file, which can start before all addresses are known."""

from collections.abc import Sequence

from proftools.symbols.addr2line import SourceLocation, SourceLocationLookup
from proftools.symbols.elf.debug_ranges import DebugRanges
from proftools.symbols.elf.file import ElfImage


class InlineStackFinder:
    """A single-use lookup in `debug_file`, which starts addr2line at the first covered address.

    `exact_files` is passed to `SourceLocationLookup`.
    """

    def __init__(self, debug_file: ElfImage, *, exact_files: bool) -> None:
        self.debug_file, self._exact_files = debug_file, exact_files
        self._ranges = DebugRanges(debug_file)
        self._lookup: SourceLocationLookup | None = None

    def submit(self, addresses: Sequence[int]) -> list[int]:
        """Start looking up the ELF `addresses`, and return those that have debug information."""
        # For any other address, addr2line would scan the entire symbol table.
        covered = self._ranges.select_covered(addresses)
        if covered:
            self._lookup = self._lookup or SourceLocationLookup(
                self.debug_file, exact_files=self._exact_files
            )
            self._lookup.submit(covered)
        return covered

    def finish(self, addresses: Sequence[int]) -> dict[int, list[SourceLocation]]:
        """Return the inline stacks of the covered `addresses`, or raise UnsupportedError."""
        covered = self.submit(addresses)
        if self._lookup is None:
            return {}
        return dict(zip(covered, self._lookup.finish(covered), strict=True))
