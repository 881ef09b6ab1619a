"""The registers of the architectures whose stacks can be unwound, by DWARF register number."""

from typing import NamedTuple


class Architecture(NamedTuple):
    """The register numbers of a little-endian 64-bit architecture."""

    name: str
    """The name that `uname -m` prints."""
    elf_machine: str
    frame_pointer: int
    stack_pointer: int
    instruction_pointer: int
    link_register: int | None
    """The register in which a call leaves its return address, unless it pushes that address."""
    perf_register_numbers: tuple[int, ...]
    """The bit of each register in perf's `sample_regs_user`."""

    @property
    def register_count(self) -> int:
        """The number of general registers, including the instruction pointer."""
        return len(self.perf_register_numbers)

    @property
    def perf_register_mask(self) -> int:
        """The value of `sample_regs_user` that records every general register."""
        return sum(1 << number for number in self.perf_register_numbers)


# ax dx cx bx si di bp sp, r8 to r15, ip
X86_64 = Architecture(
    name="x86_64",
    elf_machine="EM_X86_64",
    frame_pointer=6,
    stack_pointer=7,
    instruction_pointer=16,
    link_register=None,
    perf_register_numbers=(0, 3, 2, 1, 4, 5, 6, 7, *range(16, 24), 8),
)
# x0 to x30, sp, pc
AARCH64 = Architecture(
    name="aarch64",
    elf_machine="EM_AARCH64",
    frame_pointer=29,
    stack_pointer=31,
    instruction_pointer=32,
    link_register=30,
    perf_register_numbers=tuple(range(33)),
)
ARCHITECTURE_BY_NAME = frozendict(x86_64=X86_64, aarch64=AARCH64, arm64=AARCH64)
