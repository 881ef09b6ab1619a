"""Detection of binaries that differ from the recorded one."""

import os
import platform
import re
import shutil
import subprocess

import pytest

from proftools.symbols.binaries import ModuleIdentity
from proftools.symbols.search_paths import load_elf
from proftools.symbols.symbolizer import Symbolizer
from tests.helpers.commands import (
    get_folded_stacks,
    read_from_bytes,
    require_programs,
    skip_or_fail,
)
from tests.helpers.perf_writer import USER, PerfWriter

LOOP = "{ for (volatile long i = 0; i < 1000; i++); }"

HOT, UNUSED, MAIN = f"void hot(void) {LOOP}", f"void unused(void) {LOOP}", "int main() { hot(); }"

BASE, PID = 0x550000000000, 5_000_001


def compile_program(directory, sources, *flags, compiler="gcc"):
    directory.mkdir(exist_ok=True)
    for name, text in sources.items():
        (directory / name).write_text(text)
    units = [name for name in sources if not name.endswith(".h")]
    subprocess.run(
        [require_programs(compiler), "-g", *flags, *units, "-o", "app"], cwd=directory, check=True
    )
    return directory / "app"


def build_recording(executable, callee="hot"):
    """Return a perf.data without build ids, with samples in `hot` below main's call of `callee`."""
    if platform.machine() != "x86_64":
        skip_or_fail("the test decodes x86-64 calls")
    listing = subprocess.check_output([require_programs("objdump"), "-d", executable], text=True)
    hot = int(re.search(r"(?m)^(\w+) <hot>:", listing)[1], 16)
    return_address = int(re.search(rf"call .*<{callee}>\n *(\w+):", listing)[1], 16)
    (code,) = (segment for segment in load_elf(str(executable)).load_segments if segment.executable)
    writer = PerfWriter().add_event()
    size = code.size + -code.size % 4096
    writer.add_mmap(1, PID, BASE + code.address, size, "/missing/app", code.offset)
    writer.add_mmap(1, PID, 0x10000, 0x1000, "/missing/libc.so")
    for time in range(10, 30):
        writer.add_sample(time, PID, [USER, BASE + hot + 8, BASE + return_address, 0x10008])
    return writer.build_file()


def read_function_names(recording, *executables):
    profile = read_from_bytes(
        recording, symbol_dirs=tuple(str(path.parent) for path in executables)
    )
    names = {frame.name for frame in profile.frames if frame.module == "/missing/app"}
    return names, " ".join(profile.notes)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (UNUSED + HOT + MAIN, "do not lead to the sampled functions"),
        ('void pad(void) { asm(".fill 300, 1, 0x90"); }' + HOT + MAIN, "follow no call"),
        (HOT + UNUSED + MAIN + 'void pad(void) { asm(".fill 9000"); }', "segments do not match"),
    ],
)
def test_rebuilt_binary_without_recorded_build_id_is_rejected(tmp_path, source, reason):
    recorded = compile_program(tmp_path / "old", {"app.c": HOT + UNUSED + MAIN})
    rebuilt = compile_program(tmp_path / "new", {"app.c": source})
    recording = build_recording(recorded)
    names, notes = read_function_names(recording, rebuilt)
    assert names == {"[app]"}
    assert reason in notes
    assert read_function_names(recording, rebuilt, recorded)[0] == {"main", "hot"}


@pytest.mark.parametrize("body", ["hot();", "pointer();", 'asm("jmp hot");'])
def test_binary_with_frame_missing_from_callchain_is_accepted(tmp_path, body):
    source = f"{HOT} void (*pointer)(void) = hot; void middle(void) {{ {body} }}"
    executable = compile_program(tmp_path, {"app.c": source + "int main() { middle(); }"})
    recording = build_recording(executable, callee="middle")
    assert read_function_names(recording, executable)[0] == {"main", "hot"}


def test_overwritten_binary_in_symbol_directory_is_rejected(tmp_path):
    executable = compile_program(tmp_path / "build", {"app.c": HOT + MAIN})
    status = os.stat(executable)
    module = ModuleIdentity(str(executable), inode=status.st_ino)
    assert (
        Symbolizer([str(executable.parent)], recorded_by=status.st_mtime - 1).open_binary(module)
        is None
    )
    shutil.copy(executable, tmp_path)
    assert (
        Symbolizer([str(tmp_path)], recorded_by=status.st_mtime - 1).open_binary(module) is not None
    )


def test_listed_build_id_applies_only_to_last_file_at_its_path(tmp_path):
    executable = compile_program(tmp_path, {"app.c": HOT + MAIN})
    elf = load_elf(str(executable))
    (code,) = (segment for segment in elf.load_segments if segment.executable)
    inode = executable.stat().st_ino
    writer = PerfWriter().add_event()
    writer.add_build_id(str(executable), bytes.fromhex(elf.build_id))
    for time, mapped_inode in ((1, inode + 1), (2, inode)):
        writer.add_comm(time, PID + time, f"run{time}")
        size = code.size + -code.size % 4096
        path = str(executable)
        writer.add_mmap(time, PID + time, code.address, size, path, code.offset, inode=mapped_inode)
        writer.add_sample(10 + time, PID + time, [USER, elf.entry])
    assert get_folded_stacks(read_from_bytes(writer.build_file())) == {
        "run1;[app]": 1,
        "run2;_start": 1,
    }
