"""Names for the stubs of the procedure linkage table (PLT), which have no symbols."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from proftools.symbols.elf.file import ElfImage, Section

PLT_SUFFIX = "@plt"
PLT_SECTIONS = (".plt", ".plt.sec", ".plt.got")

# The sizes of the header and of each stub. Stubs are in the order of their relocations.
_LAYOUT_BY_MACHINE = frozendict(
    EM_X86_64=(16, 16),
    EM_386=(16, 16),
    EM_AARCH64=(32, 16),
    EM_ARM=(20, 12),
    EM_RISCV=(32, 16),
    EM_S390=(32, 32),
)
# An optional endbr and bnd prefix, then `jmp *slot`, or `jmp *slot(%ebx)` on i386.
_JUMP_PATTERN = rb"(?s)(?:\xf3\x0f\x1e[\xfa\xfb])?\xf2?\xff(?P<modrm>[\x25\xa3])(?P<operand>....)"
_MODRM_EBX_RELATIVE = b"\xa3"
_INDIRECT_JUMP_OPCODE = 0xFF
_TWO_BYTE_NOP = b"\x66\x90"


class _Relocation(NamedTuple):
    symbol_index: int
    """An index into `.dynsym`, or 0 for an indirect function (IFUNC)."""
    addend: int
    """The address of the indirect function's resolver."""


class Plt:
    """The addresses and sizes of the PLT stubs of `elf`. Their targets are found on demand."""

    def __init__(self, elf: ElfImage) -> None:
        self._elf = elf
        self._stubs_by_section: dict[Section, range] = {}
        if elf.machine in _LAYOUT_BY_MACHINE:
            for section in map(elf.get_section, PLT_SECTIONS):
                if section and section.address + section.size < 1 << 63:
                    self._stubs_by_section[section] = self._list_stub_addresses(section)
        stub_ranges = self._stubs_by_section.values()
        starts = [np.arange(stubs.start, stubs.stop, stubs.step) for stubs in stub_ranges]
        self.starts = np.concatenate([np.zeros(0, np.int64), *starts]).astype(np.uint64)
        stub_sizes = np.array([stubs.step for stubs in stub_ranges], np.uint64)
        self.sizes = np.repeat(stub_sizes, np.array(list(map(len, stub_ranges)), np.intp))

    def __contains__(self, address: int) -> bool:
        return any(stubs.start <= address < stubs.stop for stubs in self._stubs_by_section.values())

    def find_stub_name(
        self,
        address: int,
        get_dynamic_name: Callable[[int], str],
        find_ifunc_name: Callable[[int], str],
    ) -> str:
        """Return a name such as `puts@plt` for the stub at `address`, or "" if it is unknown.

        `get_dynamic_name` takes an index into `.dynsym`, and `find_ifunc_name` a resolver address.
        """
        relocation = self._find_relocation(address)
        if relocation is None:
            return ""
        if relocation.symbol_index:
            name = get_dynamic_name(relocation.symbol_index)
        else:
            name = find_ifunc_name(relocation.addend)
        return name.partition("@")[0] + PLT_SUFFIX if name else ""

    def _list_stub_addresses(self, section: Section) -> range:
        header_size, stub_size = _LAYOUT_BY_MACHINE[self._elf.machine]
        code = self._elf.read(section)
        if self._elf.is_x86 and re.match(_JUMP_PATTERN, code):
            # Without lazy binding there is no header. Without endbr, a stub is a jump and a nop.
            is_short = code[0] == _INDIRECT_JUMP_OPCODE and bytes(code[6:8]) == _TWO_BYTE_NOP
            header_size = 0
            stub_size = 8 if is_short else 16
        return range(section.address + header_size, section.address + len(code), stub_size)

    def _find_relocation(self, address: int) -> _Relocation | None:
        """Return the relocation of the stub at `address`, by its GOT slot or else by its index."""
        section, stubs = next(item for item in self._stubs_by_section.items() if address in item[1])
        slot = self._decode_got_slot(section, address)
        if slot is not None:
            return self._relocation_by_slot.get(slot)
        # Options such as branch protection change the stub size, and then the counts differ.
        if section.name == ".plt" and len(stubs) == len(self._plt_relocations):
            return self._plt_relocations[stubs.index(address)]
        return None

    def _decode_got_slot(self, section: Section, address: int) -> int | None:
        """Return the address of the GOT slot through which the x86 stub at `address` jumps."""
        if not self._elf.is_x86:
            return None
        jump = re.match(_JUMP_PATTERN, self._elf.read(section)[address - section.address :])
        if jump is None:
            return None
        if self._elf.machine == "EM_X86_64":
            base = address + jump.end()
        elif jump["modrm"] == _MODRM_EBX_RELATIVE:
            got = self._elf.get_section(".got.plt") or self._elf.get_section(".got")
            base = got.address if got else 0
        else:
            return int.from_bytes(jump["operand"], "little")
        return base + int.from_bytes(jump["operand"], "little", signed=True)

    @cached_property
    def _plt_relocations(self) -> list[_Relocation]:
        return list(self._read_relocations(".plt").values())

    @cached_property
    def _relocation_by_slot(self) -> dict[int, _Relocation]:
        return self._read_relocations(".dyn") | self._read_relocations(".plt")

    def _read_relocations(self, suffix: str) -> dict[int, _Relocation]:
        """Return the relocations of the `.rela` or `.rel` section with `suffix`, by GOT slot."""
        elf = self._elf
        section = elf.get_section(f".rela{suffix}") or elf.get_section(f".rel{suffix}")
        if section is None:
            return {}
        word_type = "u8" if elf.is_64_bit else "u4"
        has_addends = section.name.startswith(".rela")
        fields = ("r_offset", "r_info", "r_addend") if has_addends else ("r_offset", "r_info")
        records = elf.read_records(section, [(field, word_type) for field in fields])
        symbol_indices = records["r_info"] >> (32 if elf.is_64_bit else 8)
        if suffix == ".dyn":
            # Most entries are relative relocations, which have no symbol.
            has_symbol = symbol_indices != 0
            records, symbol_indices = records[has_symbol], symbol_indices[has_symbol]
        addends = records["r_addend"].tolist() if has_addends else [0] * len(records)
        relocations = map(_Relocation, symbol_indices.tolist(), addends, strict=True)
        return dict(zip(records["r_offset"].tolist(), relocations, strict=True))
