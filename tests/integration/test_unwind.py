"""The CFI decoder compared with pyelftools, and the unwinder on synthetic stacks."""

import platform
import struct
import subprocess

import numpy as np
import pytest
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile
from hypothesis import given
from hypothesis import strategies as st

from proftools.symbols.address_space.callchains import TRUNCATION_MARKER, USER
from proftools.symbols.address_space.mappings import AddressSpace, Mapping
from proftools.symbols.elf.file import ElfImage
from proftools.symbols.unwind.architectures import X86_64
from proftools.symbols.unwind.cfi_interpreter import RuleKind
from proftools.symbols.unwind.cfi_table import EhFrameTable
from proftools.symbols.unwind.frames import pack_stack_copies
from proftools.symbols.unwind.unwinder import Unwinder
from tests.helpers.commands import DATA, require_programs, skip_or_fail

pytestmark = pytest.mark.usefixtures("x86_64_host")


BASE, STACK = 0x500000, 0x7000
BP, SP, IP = X86_64.frame_pointer, X86_64.stack_pointer, X86_64.instruction_pointer

# Each function is 16 bytes long, so the labels below are their offsets from .text.
ROOT, SAVES_BX, IN_REGISTER, TRAMPOLINE, CFA_IN_BX, NO_FDE = range(0, 96, 16)

ASSEMBLY = """
.macro function body:vararg
  .balign 16; .cfi_startproc; .irp line, \\body; \\line; .endr; .balign 16; .cfi_endproc
.endm
function ".cfi_undefined rip", nop
function "push %rbx", ".cfi_def_cfa_offset 16", ".cfi_offset rbx, -16", "pop %rbx", \
  ".cfi_def_cfa_offset 8", ret
function ".cfi_def_cfa_offset 0", ".cfi_register rip, rdi", nop
function .cfi_signal_frame, ".cfi_escape 0x0f, 3, 0x77, 0, 0x06", \
  ".cfi_escape 0x10, 16, 2, 0x77, 8", nop
function ".cfi_def_cfa rbx, 8", nop
nop; syscall; .balign 16
"""


def build_library(directory, text, *flags):
    argv = [
        require_programs("gcc"),
        "-shared",
        "-nostdlib",
        *flags,
        "-xassembler",
        "-",
        "-o",
        directory / "a.so",
    ]
    subprocess.run(argv, input=text.encode(), check=True)
    return (directory / "a.so").read_bytes()


@pytest.fixture(scope="module")
def x86_64_host():
    if platform.machine() != "x86_64":
        skip_or_fail("the tests assemble x86-64 code")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("unwind"), ASSEMBLY)


@pytest.fixture(scope="module")
def debug_library(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("unwind"), ".cfi_sections .debug_frame" + ASSEMBLY)


def unwind_batch(image, samples, debug_image=None):
    """Unwind `samples` of (ip, stack values, registers), and return offsets from .text.

    `ip` and each word or register value in a one-element list are also offsets from .text.
    """
    elf = ElfImage(image, "library.so")
    text = BASE + next(segment.offset for segment in elf.load_segments if segment.executable)

    def resolve_word(word):
        return text + word[0] if isinstance(word, list) else word

    register_lists, stacks = [], []
    for ip, stack_values, register_values in samples:
        registers = [None] * 17
        registers[IP], registers[SP] = text + ip, STACK
        for name, word in register_values.items():
            registers[{"bx": 3, "di": 5, "bp": BP}[name]] = resolve_word(word)
        register_lists.append(registers)
        stacks.append(struct.pack(f"<{len(stack_values)}Q", *map(resolve_word, stack_values)))
    space = AddressSpace([Mapping(BASE, BASE + len(image), 0, "library.so")])
    unwinder = Unwinder(lambda _: elf, lambda _: debug_image and ElfImage(debug_image, "debug"))
    copies = pack_stack_copies(X86_64, register_lists, stacks)
    values, offsets = unwinder.unwind([space] * len(samples), copies)
    return [
        [entry if entry in (USER, TRUNCATION_MARKER) else entry - text for entry in row.tolist()]
        for row in np.split(values, offsets[1:-1])
    ]


def unwind_stack(image, ip, stack_values, **register_values):
    return unwind_batch(image, [(ip, stack_values, register_values)])[0]


@given(st.randoms(use_true_random=False))
def test_unwind_batch_result_equals_individual_results(library, random):
    def choose_word():
        return random.choice([0, STACK + 8 * random.randrange(14), [random.randrange(96)]])

    samples = [
        (
            random.randrange(96),
            [choose_word() for _ in range(random.randrange(12))],
            {name: choose_word() for name in random.sample(["bx", "di", "bp"], 2)},
        )
        for _ in range(5)
    ]
    expected = [unwind_batch(library, [sample])[0] for sample in samples]
    assert unwind_batch(library, samples) == expected


def test_unwind_stripped_binary_uses_debug_frame_of_debug_file(debug_library, tmp_path):
    original, stripped, debug = (tmp_path / name for name in ("original", "stripped", "debug"))
    original.write_bytes(debug_library)
    objcopy = require_programs("objcopy")
    subprocess.run([objcopy, "--strip-debug", original, stripped], check=True)
    subprocess.run([objcopy, "--only-keep-debug", original, debug], check=True)
    samples = [(SAVES_BX + 1, [0, [ROOT + 1]], {})]
    assert unwind_batch(stripped.read_bytes(), samples) == [[SAVES_BX + 1, TRUNCATION_MARKER]]
    assert unwind_batch(stripped.read_bytes(), samples, debug.read_bytes()) == [
        [SAVES_BX + 1, ROOT + 1]
    ]


def test_unwind_return_address_is_looked_up_in_call_instruction(library):
    # The return address is the first byte of SAVES_BX, but the call is the last of ROOT.
    assert unwind_stack(library, SAVES_BX + 1, [0, [ROOT + 16]]) == [SAVES_BX + 1, ROOT + 16]


def test_unwind_stack_larger_than_copy_is_truncated(library):
    assert unwind_stack(library, SAVES_BX + 1, [0]) == [SAVES_BX + 1, TRUNCATION_MARKER]


def test_unwind_saved_registers_are_restored(library):
    stack = [STACK + 24, [CFA_IN_BX + 1], 0, [ROOT + 1]]
    assert unwind_stack(library, SAVES_BX + 1, stack, bx=1) == [
        SAVES_BX + 1,
        CFA_IN_BX + 1,
        ROOT + 1,
    ]
    # After the pop, the rule for bx points below the stack, and bx itself is right.
    assert unwind_stack(library, SAVES_BX + 2, stack[1:], bx=STACK + 16)[1:] == [
        CFA_IN_BX + 1,
        ROOT + 1,
    ]
    assert unwind_stack(library, SAVES_BX + 2, stack[1:])[1:] == [CFA_IN_BX + 1, TRUNCATION_MARKER]


def test_unwind_return_address_in_register_is_followed(library):
    assert unwind_stack(library, IN_REGISTER, [], di=[ROOT + 1]) == [IN_REGISTER, ROOT + 1]


def test_unwind_signal_frame_caller_address_is_exact(library):
    stack = [[TRAMPOLINE + 1], STACK + 24, [SAVES_BX], [ROOT + 1]]
    assert unwind_stack(library, SAVES_BX, stack) == [
        SAVES_BX,
        USER,
        TRAMPOLINE + 1,
        USER,
        SAVES_BX,
        ROOT + 1,
    ]


def test_unwind_code_without_fde_uses_fallback_rows(library):
    assert unwind_stack(library, NO_FDE, [0, 0, [ROOT + 1]], bp=STACK + 8) == [NO_FDE, ROOT + 1]
    assert unwind_stack(library, NO_FDE, [0, 0, 12345], bp=STACK + 8) == [NO_FDE, TRUNCATION_MARKER]
    assert unwind_stack(library, NO_FDE, [STACK, [NO_FDE + 9]], bp=STACK) == [
        NO_FDE,
        NO_FDE + 9,
        TRUNCATION_MARKER,
    ]
    assert unwind_stack(library, NO_FDE + 3, [[ROOT + 1]]) == [NO_FDE + 3, ROOT + 1]


def test_unwind_without_section_headers_uses_eh_frame_hdr(library):
    stripped = library[:60] + bytes(4) + library[64:]
    assert unwind_stack(stripped, SAVES_BX + 1, [0, [ROOT + 1]]) == [SAVES_BX + 1, ROOT + 1]


@pytest.mark.parametrize(
    "flag", ["-Wa,--gdwarf-cie-version=1", "-Wa,--gdwarf-cie-version=4", "-gz"]
)
def test_unwind_without_eh_frame_uses_debug_frame(tmp_path, flag):
    # The linker compresses the section only if that makes it smaller.
    extra_functions = "function nop\n" * 40
    image = build_library(tmp_path, f".cfi_sections .debug_frame{ASSEMBLY}{extra_functions}", flag)
    assert bool(ElfImage(image, "").get_section(".debug_frame").flags) == (flag == "-gz")
    stack = [STACK + 24, [CFA_IN_BX + 1], 0, [ROOT + 1]]
    assert unwind_stack(image, SAVES_BX + 1, stack, bx=1) == [SAVES_BX + 1, CFA_IN_BX + 1, ROOT + 1]


def test_unwind_go_binary_uses_frame_pointers_unless_leaf_has_no_frame(tmp_path):
    image = build_library(
        tmp_path, f".cfi_sections .debug_frame{ASSEMBLY}.section .go.buildinfo\nnop\n"
    )
    stack = [[NO_FDE], 0, [CFA_IN_BX + 1]]
    callers = [CFA_IN_BX + 1]
    assert unwind_stack(image, SAVES_BX + 1, stack, bp=STACK + 8) == [SAVES_BX + 1, *callers]
    stack[0] = [IN_REGISTER + 1]
    callers = [IN_REGISTER + 1, *callers]
    assert unwind_stack(image, SAVES_BX, stack, bp=STACK + 8) == [SAVES_BX, *callers]


@given(st.randoms(use_true_random=False), st.booleans())
def test_unwind_corrupt_frame_information_does_not_raise(library, debug_library, random, is_debug):
    library = debug_library if is_debug else library
    elf = ElfImage(library, "library.so")
    names = [".debug_frame"] * 2 if is_debug else [".eh_frame_hdr", ".eh_frame"]
    first, last = map(elf.get_section, names)
    image = bytearray(library)
    for _ in range(random.randint(1, 12)):
        image[random.randrange(first.offset, last.offset + last.size)] = random.randrange(256)
    stack = [random.choice([STACK + 16, [random.randrange(96)], 2**64 - 1]) for _ in range(12)]
    for start in range(1, 96, 16):
        assert unwind_stack(bytes(image), start, stack, bx=STACK, bp=STACK, di=[1])[0] == start


def test_unwind_rows_of_static_binary_match_pyelftools(tmp_path):
    path, source = tmp_path / "static", DATA / "perf_data" / "mixed.c"
    subprocess.run(
        [require_programs("gcc"), "-O2", "-static", "-pthread", source, "-o", path], check=True
    )
    elf = ElfImage(path.read_bytes(), str(path))
    section = elf.get_section(".eh_frame")
    table, row_count = EhFrameTable(elf.read(section), section.address), 0
    with open(path, "rb") as file:
        entries = ELFFile(file).get_dwarf_info().EH_CFI_entries()
    for entry in (entry for entry in entries if isinstance(entry, FDE)):
        start = entry["initial_location"]
        rows = {expected_row["pc"]: expected_row for expected_row in entry.get_decoded().table}
        for address in (pc for pc in rows if pc < start + entry["address_range"]):
            (actual_row,) = table.find_rows(np.array([address], np.uint64))
            expected_row = rows[address]
            assert table.find_function_start(address) == start
            if expected_row["cfa"].expr:
                assert actual_row.cfa_expression == bytes(expected_row["cfa"].expr)
            else:
                assert (actual_row.cfa_register, actual_row.cfa_offset) == (
                    expected_row["cfa"].reg,
                    expected_row["cfa"].offset,
                )
                assert actual_row.cfa_expression is None
            saved = {
                n: expected_row[n].arg
                for n in range(17)
                if n in expected_row and expected_row[n].type == "OFFSET"
            }
            assert saved == {
                register: rule.operand
                for register, rule in actual_row.rules.items()
                if rule.kind is RuleKind.OFFSET and register < 17
            }
            row_count += 1
    assert row_count > 3000
