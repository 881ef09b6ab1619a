"""The search for recorded binaries and their debug files."""

import lzma
import os
import shutil

import numpy as np
import pytest

from proftools.symbols.binaries import KernelIdentity, ModuleIdentity
from proftools.symbols.kernel import identify_running_kernel, read_running_vdso
from proftools.symbols.symbolizer import Symbolizer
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


@pytest.mark.parametrize("location", ["same directory", ".debug", "build id", "sysroot", "cache"])
def test_separate_debug_file_provides_names_and_lines(
    executable, tmp_path, build_id_cache, location
):
    offsets, build_id = read_label_offsets(executable), read_build_id(executable)
    build_id_path = f".build-id/{build_id[:2]}/{build_id[2:]}"
    debug = {
        "same directory": tmp_path / "linked.dbg",
        ".debug": tmp_path / ".debug/linked.dbg",
        "build id": tmp_path / f"symbols/{build_id_path}.debug",
        "sysroot": tmp_path / f"symbols/usr/lib/debug{tmp_path}/linked.dbg",
        "cache": build_id_cache / build_id_path / "debug",
    }[location]
    for directory in (debug.parent, tmp_path / "symbols"):
        directory.mkdir(parents=True, exist_ok=True)
    run_tool("objcopy", "--only-keep-debug", executable, debug)
    run_tool("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", executable)
    symbol_directory = str(tmp_path / "symbols")
    symbolizer = Symbolizer([symbol_directory], lines=True)
    if location == "sysroot":
        symbolizer = Symbolizer(sysroot=symbol_directory, lines=True)
    ((frame,),) = symbolizer.symbolize(
        ModuleIdentity(str(executable)), np.array([offsets["exported"]])
    ).frame_lists
    assert (frame.name, os.path.basename(frame.file), frame.line) == ("exported", "app.c", 10)


@pytest.mark.parametrize("flags", ["-Wl,--build-id", "-Wl,--build-id=none"])
def test_debug_file_of_other_build_is_ignored(tmp_path, flags):
    executable, debug = compile_program(tmp_path, flags), tmp_path / "app.debug"
    offsets = read_label_offsets(executable)
    run_tool("objcopy", "--only-keep-debug", executable, debug)
    run_tool("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", executable)
    assert symbolize_names(executable, [offsets["internal"]]) == ["internal"]
    other = compile_program(tmp_path, flags, "-Dinternal=wrong", "-Dsink=x", "-O0", name="other")
    run_tool("objcopy", "--only-keep-debug", other, debug)
    assert symbolize_names(executable, [offsets["internal"]]) == ["[app]"]


def test_mini_debug_info_provides_local_names(executable, tmp_path):
    offsets, mini_debug_info = read_label_offsets(executable), tmp_path / "mini"
    run_tool("objcopy", "--only-keep-debug", executable, mini_debug_info)
    run_tool("objcopy", "--strip-all", "--keep-symbol=internal", mini_debug_info)
    mini_debug_info.write_bytes(lzma.compress(mini_debug_info.read_bytes()))
    run_tool(
        "objcopy", "--strip-all", f"--add-section=.gnu_debugdata={mini_debug_info}", executable
    )
    assert symbolize_names(executable, [offsets["internal"], offsets["exported"]]) == [
        "internal",
        "[app]",
    ]


def test_replaced_binary_has_no_names_until_recorded_build_is_found(
    executable, original_binary, tmp_path, build_id_cache
):
    module, offsets = (
        ModuleIdentity(str(executable), read_build_id(executable)),
        [read_label_offsets(executable)["exported"]],
    )
    compile_program(tmp_path, "-O0")
    symbolizer = Symbolizer()
    assert symbolize_names(module, offsets, symbolizer) == ["[app]"]
    (note,) = symbolizer.notes
    assert note.startswith(
        f"{executable} differs from the recorded file (build id {module.build_id[:12]}"
    )
    assert symbolize_names(module, offsets, Symbolizer([str(tmp_path)])) == ["[app]"]
    assert symbolize_names(module, offsets, Symbolizer([str(original_binary.parent)])) == [
        "exported"
    ]
    entry = build_id_cache / ".build-id" / module.build_id[:2] / module.build_id[2:]
    entry.mkdir(parents=True)
    shutil.copy(original_binary, entry / "elf")
    assert symbolize_names(module, offsets) == ["exported"]


def test_binary_without_build_id_requires_inode_and_mtime_unless_trusted(executable, tmp_path):
    offsets, status = [read_label_offsets(executable)["exported"]], os.stat(executable)
    assert symbolize_names(
        ModuleIdentity(str(executable), inode=status.st_ino),
        offsets,
        Symbolizer(recorded_by=status.st_mtime),
    ) == ["exported"]
    assert symbolize_names(executable, offsets, Symbolizer(recorded_by=status.st_mtime - 1)) == [
        "[app]"
    ]
    assert symbolize_names(ModuleIdentity(f"{executable} (deleted)"), offsets) == ["[app]"]
    copied = ModuleIdentity(str(executable), inode=status.st_ino + 1)
    assert symbolize_names(copied, offsets) == ["[app]"]
    assert symbolize_names(copied, offsets, Symbolizer([str(tmp_path)], recorded_by=0)) == [
        "exported"
    ]
    assert symbolize_names(
        ModuleIdentity("/app", inode=1), offsets, Symbolizer(sysroot=str(tmp_path))
    ) == ["exported"]
    assert symbolize_names(
        ModuleIdentity("/in/container", other_paths=(str(executable),)), offsets
    ) == ["exported"]


@pytest.mark.parametrize("size", [16, 32])
def test_build_id_of_other_length_matches_recorded_form(tmp_path, size):
    executable = compile_program(tmp_path, f"-Wl,--build-id=0x{'ab' * size}")
    recorded = ("ab" * size)[:40].ljust(40, "0")
    assert symbolize_names(
        ModuleIdentity(str(executable), recorded), [read_label_offsets(executable)["exported"]]
    ) == ["exported"]


def test_open_binary_debug_file_is_not_used_as_binary(executable, tmp_path):
    (tmp_path / "symbols").mkdir()
    run_tool("objcopy", "--only-keep-debug", executable, tmp_path / "symbols/app")
    assert Symbolizer([str(tmp_path / "symbols")]).open_binary(
        ModuleIdentity(str(executable), read_build_id(executable))
    ).path == str(executable)


def test_vdso_is_symbolized_only_for_running_kernel(tmp_path):
    vdso = read_running_vdso()
    (tmp_path / "image").write_bytes(vdso.data)
    (offsets,) = {
        offset
        for name, offset in read_label_offsets(tmp_path / "image").items()
        if "clock_gettime@" in name and "0x" not in name
    }
    for module, kernel in (
        (ModuleIdentity("[vdso]"), identify_running_kernel()),
        (ModuleIdentity("[vdso]", vdso.build_id), KernelIdentity()),
    ):
        assert "clock_gettime" in symbolize_names(module, [offsets], Symbolizer(kernel=kernel))[0]
    assert symbolize_names(
        "[vdso]", [offsets], Symbolizer(kernel=KernelIdentity(release="2.6.32"))
    ) == ["[vdso]"]
    assert symbolize_names(
        ModuleIdentity("[vdso]", "12" * 20), [offsets], Symbolizer(kernel=identify_running_kernel())
    ) == ["[vdso]"]


def test_unstripped_copy_provides_names_for_stripped_binary(original_binary, executable, tmp_path):
    run_tool("strip", executable)
    module = ModuleIdentity("/gone/app", read_build_id(executable))
    symbolizer = Symbolizer([str(tmp_path), str(original_binary.parent)])
    assert symbolize_names(
        module, [read_label_offsets(original_binary)["internal"]], symbolizer
    ) == ["internal"]


def test_sysroot_symlinks_resolve_inside_sysroot(original_binary, tmp_path):
    root, offsets = tmp_path / "root", [read_label_offsets(original_binary)["internal"]]
    for directory in ("opt/v2", "usr/lib/debug/opt/v2"):
        (root / directory).mkdir(parents=True)
    debug = root / "usr/lib/debug/opt/v2/app.dbg"
    run_tool("objcopy", "--only-keep-debug", original_binary, debug)
    run_tool(
        "objcopy",
        "--strip-all",
        f"--add-gnu-debuglink={debug}",
        original_binary,
        root / "opt/v2/app",
    )
    links = {
        "lib": "/opt/now",
        "opt/now": "../../../opt/v2",
        "host": original_binary,
        "loop": "/loop",
    }
    for name, target in links.items():
        (root / name).symlink_to(target)
    symbolizer = Symbolizer(sysroot=str(root))
    assert symbolize_names("/lib/app", offsets, symbolizer) == ["internal"]
    assert symbolize_names("/host", offsets, symbolizer) == ["[host]"]
    assert symbolize_names("/loop", offsets, symbolizer) == ["[loop]"]


def test_non_utf8_path_is_opened(original_binary, tmp_path):
    shutil.copy(original_binary, tmp_path / os.fsdecode(b"caf\xe9"))
    offsets = read_label_offsets(original_binary)["exported"]
    ((frame,),) = (
        Symbolizer(lines=True)
        .symbolize(ModuleIdentity(rf"{tmp_path}/caf\xe9"), np.array([offsets]))
        .frame_lists
    )
    assert (frame.name, frame.line) == ("exported", 10)
