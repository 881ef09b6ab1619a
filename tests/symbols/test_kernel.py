"""Kernel function names from kallsyms."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proftools.symbols import kernel as kernel_module
from proftools.symbols.binaries import KernelIdentity, KernelModule
from proftools.symbols.symbolizer import Symbolizer

TEXT_ADDRESS, MODULE_ADDRESS = 0xFFFFFFFF81000000, 0xFFFFFFFFC0000000

KALLSYMS = b"""ffffffff81000200 t second
ffffffff81000000 T _text
ffffffff81000100 T first_alias
ffffffff81000100 W first
ffffffff81000180 D data
not a symbol at a T ll
ffffffff81000300 T _etext
ffffffffc0000000 t ext4_read\t[ext4]"""

UNKNOWN = "[kernel.kallsyms]"

BUILD_ID = "ab" * 20


def get_frame_names(result):
    return [result.frame_lists[index][0].name for index in result.ids]


def symbolize_kernel_names(symbolizer, *addresses):
    return get_frame_names(symbolizer.symbolize_kernel(np.array(addresses, np.uint64)))


@pytest.fixture(autouse=True)
def cached_kallsyms(tmp_path, monkeypatch):
    monkeypatch.setenv("PERF_BUILDID_DIR", str(tmp_path))
    entry = tmp_path / ".build-id" / BUILD_ID[:2] / BUILD_ID[2:]
    entry.mkdir(parents=True)
    return entry / "kallsyms"


@pytest.fixture
def running_kallsyms(tmp_path, monkeypatch):
    """Mock the running kernel, with the build id BUILD_ID and the release 9.9."""
    path = tmp_path / "running"
    path.write_bytes(KALLSYMS)
    monkeypatch.setattr(kernel_module, "KALLSYMS_PATH", str(path))
    monkeypatch.setattr(
        kernel_module,
        "identify_running_kernel",
        lambda: KernelIdentity(BUILD_ID, "9.9", running=True, host="here"),
    )
    return path


def test_kallsyms_function_extends_to_next_and_last_alias_is_used():
    symbolizer = Symbolizer(kernel=KernelIdentity(kallsyms=KALLSYMS))
    names = symbolize_kernel_names(
        symbolizer,
        TEXT_ADDRESS - 1,
        TEXT_ADDRESS + 0x1FF,
        TEXT_ADDRESS + 0x200,
        MODULE_ADDRESS - 1,
        MODULE_ADDRESS + (1 << 24),
    )
    assert names == [UNKNOWN, "first", "second", UNKNOWN, UNKNOWN]
    ((frame,),) = symbolizer.symbolize_kernel(np.array([MODULE_ADDRESS + 9], np.uint64)).frame_lists
    assert (frame.name, frame.module, frame.kind) == ("ext4_read", "[ext4]", "kernel")


def test_kallsyms_32_bit_addresses_are_parsed():
    symbolizer = Symbolizer(kernel=KernelIdentity(kallsyms=KALLSYMS.replace(b"ffffffff", b"")))
    assert symbolize_kernel_names(symbolizer, 0x81000204) == ["second"]


@pytest.mark.parametrize("shift", [0x200000, -0x200000])
def test_kallsyms_from_other_boot_is_relocated_without_modules(cached_kallsyms, shift):
    cached_kallsyms.write_bytes(KALLSYMS)
    symbolizer = Symbolizer(kernel=KernelIdentity(BUILD_ID, ref_reloc_address=TEXT_ADDRESS + shift))
    assert symbolize_kernel_names(
        symbolizer, TEXT_ADDRESS + shift + 0x210, MODULE_ADDRESS + shift
    ) == ["second", UNKNOWN]


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        (KernelIdentity(running=True), "second"),
        (KernelIdentity(BUILD_ID, "other name", TEXT_ADDRESS), "second"),
        (KernelIdentity(None, "9.9", TEXT_ADDRESS, host="here"), "second"),
        (KernelIdentity(None, None, TEXT_ADDRESS, image_size=0x300), "second"),
        (KernelIdentity(None, None, TEXT_ADDRESS), UNKNOWN),
        (KernelIdentity(None, None, TEXT_ADDRESS, image_size=0x1000000), UNKNOWN),
        (KernelIdentity(None, "9.9", TEXT_ADDRESS, host="other"), UNKNOWN),
        (KernelIdentity(None, "9.9", TEXT_ADDRESS, host="here", image_size=0x310), UNKNOWN),
        (KernelIdentity("cd" * 20, "9.9", TEXT_ADDRESS), UNKNOWN),
        (KernelIdentity(None, "9.8", TEXT_ADDRESS), UNKNOWN),
        (KernelIdentity(None, "9.9", TEXT_ADDRESS + 16), UNKNOWN),
        (KernelIdentity(BUILD_ID, "9.9"), UNKNOWN),
        (KernelIdentity(), UNKNOWN),
    ],
)
def test_running_kallsyms_is_used_only_for_matching_kernel(running_kallsyms, recorded, expected):
    symbolizer = Symbolizer(kernel=recorded)
    assert symbolize_kernel_names(symbolizer, TEXT_ADDRESS + 0x220) == [expected]
    if expected == UNKNOWN:
        (note,) = symbolizer.notes
        assert "--symbol-dir" in note
    else:
        assert symbolizer.notes == []


@pytest.mark.parametrize(
    ("start", "file", "expected"),
    [
        (MODULE_ADDRESS, "ext4.ko.xz", "ext4_read"),
        (MODULE_ADDRESS, "xfs.ko", "[xfs.ko]"),
        (MODULE_ADDRESS - 0x1000, "ext4.ko", "[ext4.ko]"),
        (MODULE_ADDRESS + 0x8000, "ext4.ko", UNKNOWN),
    ],
)
def test_module_symbols_require_recorded_name_and_address(running_kallsyms, start, file, expected):
    modules = (KernelModule(start, start + 0x4000, f"/lib/modules/9.9/{file}"),)
    symbolizer = Symbolizer(
        kernel=KernelIdentity(BUILD_ID, ref_reloc_address=TEXT_ADDRESS, modules=modules)
    )
    assert symbolize_kernel_names(symbolizer, MODULE_ADDRESS + 8) == [expected]


def test_kallsyms_in_symbol_directory_with_other_image_size_is_rejected(tmp_path):
    (tmp_path / "kallsyms").write_bytes(KALLSYMS)
    symbolizer = Symbolizer(
        [str(tmp_path)], kernel=KernelIdentity(None, "1", TEXT_ADDRESS, image_size=0x340)
    )
    assert symbolize_kernel_names(symbolizer, TEXT_ADDRESS + 0x200) == [UNKNOWN]
    assert "another kernel's" in symbolizer.notes[0]


def test_kallsyms_hidden_addresses_give_note_and_no_names(running_kallsyms):
    running_kallsyms.write_bytes(re.sub(rb"ffff\w{12}", b"0" * 16, KALLSYMS))
    symbolizer = Symbolizer(kernel=KernelIdentity(running=True))
    assert symbolize_kernel_names(symbolizer, TEXT_ADDRESS + 0x220) == [UNKNOWN]
    assert "hides its addresses" in symbolizer.notes[0]


def test_kallsyms_in_symbol_directory_is_trusted(tmp_path):
    (tmp_path / "kallsyms").write_bytes(KALLSYMS)
    assert symbolize_kernel_names(
        Symbolizer([str(tmp_path)], kernel=KernelIdentity(release="1")), TEXT_ADDRESS + 0x200
    ) == ["second"]


@pytest.mark.filterwarnings("error")
@given(
    st.lists(st.sampled_from([*KALLSYMS.split(b" "), b"\n", b" T ", b" ", b"\xff", b"f" * 16])).map(
        b"".join
    )
)
def test_kallsyms_arbitrary_text_is_parsed_without_error(text):
    assert (
        len(
            symbolize_kernel_names(
                Symbolizer(kernel=KernelIdentity(ref_reloc_address=1, release="0", kallsyms=text)),
                0,
                TEXT_ADDRESS,
                2**64 - 1,
            )
        )
        == 3
    )
