"""Symbols, PLT stubs and machine code of ELF files, compared with binutils."""

import re
import shutil

import numpy as np
import pytest

from proftools.errors import UnsupportedError
from proftools.symbols.disassembly import disassemble_function
from proftools.symbols.elf.call_sites import decode_call_sites
from proftools.symbols.search_paths import load_elf
from proftools.symbols.symbolizer import Symbolizer
from tests.helpers.commands import (
    DATA,
)
from tests.helpers.executables import (
    compile_program,
    read_build_id,
    read_label_offsets,
    run_tool,
    symbolize_names,
)

pytestmark = pytest.mark.usefixtures("build_id_cache")


@pytest.fixture(scope="module")
def original_binary(tmp_path_factory):
    return compile_program(tmp_path_factory.mktemp("original"))


@pytest.fixture
def executable(original_binary, tmp_path):
    return shutil.copy(original_binary, tmp_path / "app")


@pytest.mark.parametrize(
    "flags",
    [
        "-pie",
        "-no-pie",
        "-shared -fPIC",
        "-fcf-protection -Wl,-z,ibtplt",
        "-Wl,-z,now",
        "-no-pie -Wl,--section-start=.text=0x900000",
    ],
)
def test_symbolize_labels_and_plt_stubs_match_objdump(tmp_path, flags):
    path = compile_program(tmp_path, *flags.split())
    labels = {
        name: offset
        for name, offset in read_label_offsets(path).items()
        if not re.search(r"^\.|-0x", name)
    }
    assert {"internal", "puts@plt"} <= set(labels)
    assert symbolize_names(path, labels.values()) == list(labels)
    assert symbolize_names(path, [labels["puts@plt"] + 15]) == ["puts@plt"]


@pytest.mark.parametrize("architecture", ["i386", "arm-thumb", "powerpc-be32"])
def test_symbolize_other_elf_classes_and_byte_orders_match_readelf(architecture):
    path = DATA / "gmon" / architecture / "prog"
    table = run_tool("readelf", "-sW", path)
    elf = load_elf(str(path))
    assert elf.build_id == read_build_id(path)
    for name in ("heavy", "hidden", "main"):
        value, size = re.search(rf"(?m): (\w+) +(\d+) FUNC .* {name}$", table).groups()
        start = int(value, 16) & ~int(architecture == "arm-thumb")
        ends = elf.compute_file_offsets(np.array([start, start + int(size) - 1]))
        assert symbolize_names(path, ends) == [name, name]


def test_plt_i386_stub_names_match_objdump():
    path = DATA / "gmon" / "i386" / "prog"
    stubs = {
        name: offset for name, offset in read_label_offsets(path).items() if name.endswith("@plt")
    }
    assert "memset@plt" in stubs
    assert symbolize_names(path, stubs.values()) == list(stubs)


def test_plt_ifunc_stub_has_function_name(tmp_path):
    source = """static int plain(void) { return 0; }
    static void *choose(void) { return plain; }
    static int fast(void) __attribute__((ifunc("choose")));
    int main(void) { return fast(); }"""
    path = compile_program(tmp_path, source=source)
    assert symbolize_names(
        path,
        [
            offset
            for name, offset in read_label_offsets(path).items()
            if "*ABS*" in name and name.endswith("@plt")
        ],
    ) == ["fast@plt"]


def format_function(name, size=8, binding="globl"):
    directives = f".{binding} {name}\n.type {name}, @function\n"
    return directives + (f".size {name}, {size}\n" if size else "") + f"{name}:\n"


def build_library(directory, text):
    """Assemble `text` into a shared library, and return its path and the code's file offset."""
    source = f"{format_function('origin')}.skip 8\n{text}"
    path = compile_program(directory, "-shared", "-nostdlib", source=source, suffix=".s")
    return path, read_label_offsets(path)["origin"] + 8


@pytest.mark.parametrize(
    ("lower_ranked", "preferred"),
    [
        (format_function("longer_name", size=0), format_function("_best", binding="weak")),
        (
            ".globl label_only\n.size label_only, 8\nlabel_only:\n",
            format_function("_best", binding="weak"),
        ),
        (format_function("longer_name", binding="weak"), format_function("_best", binding="local")),
        (format_function("longer_name", binding="local"), format_function("_best")),
        (format_function("__longer_name"), format_function("_best")),
        (format_function("_w"), format_function("_best")),
    ],
    ids=["size", "type", "not weak", "global", "underscores", "length"],
)
def test_aliases_at_one_address_are_ranked_like_perf(tmp_path, lower_ranked, preferred):
    for text in (lower_ranked + preferred, preferred + lower_ranked):
        path, start = build_library(tmp_path, text + ".skip 8\n")
        assert symbolize_names(path, [start + 4]) == ["_best"]


def test_symbol_ranges_sized_unsized_and_nested_cover_expected_addresses(tmp_path):
    text = (
        f"{format_function('sized', 4)}.skip 8\n"
        f"{format_function('sizeless', 0)}.skip 8\nlabel:\n.skip 8\n"
        f"{format_function('outer', 32)}.skip 8\n"
        f"{format_function('nested')}.skip 16\ninside:\n.skip 8\n"
        ".type table, @object\ntable:\n.skip 8\nlast:\n.skip 8\n"
    )
    path, start = build_library(tmp_path, text)
    expected = {
        3: "sized",
        4: "[app]",
        15: "sizeless",
        23: "label",
        24: "outer",
        39: "nested",
        40: "outer",
    }
    expected |= {50: "outer", 58: "[app]", 71: "last", 72: "[app]", 1 << 40: "[app]"}
    assert symbolize_names(path, [start + offset for offset in expected]) == list(expected.values())


def test_symbolize_stripped_library_keeps_exported_names(tmp_path):
    path = compile_program(tmp_path, "-shared", "-fPIC")
    offsets = read_label_offsets(path)
    run_tool("strip", path)
    assert symbolize_names(path, [offsets["exported"], offsets["internal"]]) == [
        "exported",
        "[app]",
    ]


def test_disassemble_function_covers_exactly_its_range(executable):
    start, size = (
        int(digits, 16)
        for digits in re.search(
            r"(\w+) (\w+) T exported", run_tool("nm", "-S", executable)
        ).groups()
    )
    listing = disassemble_function(Symbolizer(), str(executable), start + 5, "exported")
    assert (listing[0].address, sum(row.size for row in listing)) == (start, size)
    assert [row.line for row in listing if re.match(r"call.*<internal>", row.text)] == [11]
    with pytest.raises(UnsupportedError, match="does not have internal"):
        disassemble_function(Symbolizer(), str(executable), start, "internal")


def test_disassemble_function_clone_matches_debug_name(tmp_path):
    source = 'int f(void) __asm__("f.part.0"); int f(void) { return 1; } int main() {}'
    elf = load_elf(str(executable := compile_program(tmp_path, source=source)))
    (address,) = elf.convert_file_offsets(
        np.array([read_label_offsets(executable)["f.part.0"]])
    ).tolist()
    assert disassemble_function(Symbolizer(), str(executable), address, "f")


def test_decode_call_sites_detects_every_call_encoding(tmp_path):
    operands = "%rax %r11 (%rax) (%rsp) 8(%rbp) 8(%rsp) 999(%rax) 9(%rip) 999(%rsp) 8(,%rax,8)"
    code = [*(f"call *{operand}" for operand in operands.split()), "call .", "jmp *%rax"]
    path, _ = build_library(
        tmp_path, "".join(f".skip 8, 0x90\n{line}\n" for line in code) + "nop\n"
    )
    listing = run_tool("objdump", "-d", "--no-show-raw-insn", path)
    return_addresses = re.findall(r"\t(?:call|jmp) .*\n *(\w+):", listing)
    addresses = np.array([int(digits, 16) for digits in return_addresses], np.uint64)
    assert decode_call_sites(load_elf(str(path)), addresses).is_call.tolist() == [True] * 11 + [
        False
    ]
