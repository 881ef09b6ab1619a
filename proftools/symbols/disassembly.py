"""Disassembly of one function with objdump."""

import os
import re
from typing import NamedTuple

import numpy as np

from proftools.errors import UnsupportedError
from proftools.symbols.binaries import VDSO, ModuleIdentity
from proftools.symbols.binutils import run_binutils_program
from proftools.symbols.symbol_table import NO_SYMBOL
from proftools.symbols.symbolizer import Symbolizer

_OBJDUMP_PROGRAMS = ("objdump", "llvm-objdump")
#     1189:\tmov    %rsp,%rbp
_INSTRUCTION_PATTERN = r"(?m)^ *([0-9a-f]+):[ \t]+(\S.*)$"


class Instruction(NamedTuple):
    """A machine instruction at an ELF address, with its innermost source line if known."""

    address: int
    size: int
    text: str
    file: str | None = None
    line: int | None = None


def disassemble_function(
    symbolizer: Symbolizer,
    module_path: str,
    address: int,
    name: str | None = None,
    build_id: str | None = None,
) -> list[Instruction]:
    """Return the instructions of the function that contains the ELF `address` in `module_path`.

    Raise UnsupportedError if the file is unavailable, or if it lacks `build_id` or that function
    is not called `name`, which means that the file is not the recorded one.
    """
    module = ModuleIdentity(module_path, build_id)
    elf, symbols = symbolizer.open_binary(module), symbolizer.load_symbols(module)
    if elf is None or symbols is None or elf.path == VDSO:
        raise UnsupportedError(
            f"no file holds the recorded code of {module_path}; put a copy in a --symbol-dir"
        )
    (index,) = symbols.find_indices(np.array([address], np.uint64)).tolist()
    if index == NO_SYMBOL or (name is not None and not symbols.has_name(index, name)):
        raise UnsupportedError(
            f"{elf.path} does not have {name or 'a function'} at {address:#x}; "
            "put the recorded file, with its symbols, in a --symbol-dir"
        )
    start, end = int(symbols.starts[index]), int(symbols.ends[index])
    arguments = ["-d", "-C", "-z", "--no-show-raw-insn"]
    arguments += [f"--start-address={start:#x}", f"--stop-address={end:#x}"]
    output = run_binutils_program(_OBJDUMP_PROGRAMS, [*arguments, os.path.abspath(elf.path)])
    matches = re.findall(_INSTRUCTION_PATTERN, output)
    if not matches:
        raise UnsupportedError(f"objdump shows no code at {start:#x} in {elf.path}; check the file")
    addresses = [int(digits, 16) for digits, _ in matches]
    ends = [*addresses[1:], end]
    inline_stacks = symbolizer.find_source_locations(module, addresses)
    instructions = []
    for row, (_, text) in enumerate(matches):
        size = ends[row] - addresses[row]
        instruction = Instruction(addresses[row], size, text.expandtabs().rstrip())
        if inline_stacks and inline_stacks[row]:
            innermost = inline_stacks[row][-1]
            instruction = instruction._replace(file=innermost.file, line=innermost.line)
        instructions.append(instruction)
    return instructions
