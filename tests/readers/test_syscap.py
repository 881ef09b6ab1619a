"""The Sysprof capture reader, on real captures and on synthetic ones for each edge case."""

import re
import shutil
from collections import Counter

import pytest
from elftools.elf.elffile import ELFFile

from proftools import limits
from proftools.analysis.filters import select_event
from proftools.errors import InputError
from proftools.readers.syscap import records
from proftools.symbols.search_paths import open_elf
from tests.helpers.commands import (
    DATA,
    check_case,
    get_folded_stacks,
    read_from_bytes,
    run_expecting_error,
    save_to_path,
)
from tests.helpers.syscap_builder import KERNEL, USER, RecordType, SyscapBuilder

FIXTURE_DIRECTORY = DATA / "syscap"
DEMO = FIXTURE_DIRECTORY / "bin" / "demo"
BASE = 0x5500_0000_0000
KERNEL_TEXT = 0xFFFF_FFFF_8100_0000
SYMBOLS = (0x100, 0x200, 1, "a"), (0x200, 0x300, 1, "b"), (0x300, 0x400, 1, "c")


def read_fixture(name, **options):
    return read_from_bytes((FIXTURE_DIRECTORY / f"{name}.syscap").read_bytes(), **options)


def read_stacks(builder, **options):
    return get_folded_stacks(read_from_bytes(bytes(builder), **options))


def make_app_capture(byte_order="<"):
    return SyscapBuilder(byte_order).add_process("/usr/bin/app --flag")


@pytest.fixture(scope="module")
def demo_addresses():
    """Return the run-time address of each function of the demo executable, mapped at BASE."""
    with DEMO.open("rb") as file:
        return {
            symbol.name: BASE + symbol["st_value"]
            for symbol in ELFFile(file).get_section_by_name(".symtab").iter_symbols()
            if symbol["st_info"]["type"] == "STT_FUNC" and symbol["st_value"]
        }


@pytest.mark.parametrize(
    "case", sorted(FIXTURE_DIRECTORY.glob("*.expected.json")), ids=lambda path: path.name
)
def test_fixture_matches_expected_json(case):
    check_case(case)


@pytest.mark.parametrize("name", ["3.46-demo", "3.46-nopie-fork", "3.46-events", "3.46-memprof"])
def test_stacks_of_real_capture_match_libsysprof(name):
    expected = Counter()
    for line in (FIXTURE_DIRECTORY / f"{name}.folded").read_text().splitlines():
        stack, _, weight = line.rpartition(" ")
        expected[stack.split(";", 2)[2]] += int(weight)
    actual = Counter()
    for stack, weight in get_folded_stacks(read_fixture(name)).items():
        # Sysprof drops the addresses that lie in no map.
        actual[stack.partition(";")[2].replace("[unknown];", "")] += weight
    assert actual == expected


def test_reader_with_any_byte_order_and_word_size_gives_same_profile():
    first, *others = (read_fixture(f"51-all-frames-{kind}") for kind in ("le64", "le32", "be64"))
    assert get_folded_stacks(first)["none;[none];[libnone.so];- - kernel - -;k_first;k_second"] == 1
    assert [(counter.name, counter.values) for counter in first.counters] == [
        ("int", [258]),
        ("real", [1.5]),
        ("heap size", [64, 0]),
    ]
    assert [(mark.duration, mark.group, mark.name, mark.message) for mark in first.marks] == [
        (500, "group", "name", "message")
    ]
    assert [(metric.name, metric.unit, metric.total) for metric in first.metrics] == [
        ("samples", "samples", 4),
        ("allocated", "bytes", 64),
        ("leaked", "bytes", 0),
        ("peak", "bytes", 64),
        ("allocations", "objects", 1),
        ("temporary", "objects", 1),
    ]
    for other in others:
        assert (get_folded_stacks(other), other.metrics) == (
            get_folded_stacks(first),
            first.metrics,
        )
        assert [counter.values for counter in other.counters] == [
            counter.values for counter in first.counters
        ]


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("path, name", [("__symbols__", "c"), ("__symbols__.gz", "[unknown]")])
def test_symbol_range_includes_end_only_in_old_table(byte_order, path, name):
    capture = (
        make_app_capture(byte_order)
        .add_sample(USER, 0x400, 0x200, 0x1FF)
        .add_symbols(*SYMBOLS, path=path)
    )
    assert read_stacks(capture) == {f"app;a;b;{name}": 1}


def test_unordered_records_are_applied_in_time_order(demo_addresses):
    capture = (
        SyscapBuilder()
        .add_sample(USER, demo_addresses["spin"], time=50)
        .add_sample(0xE000_0000_0000_0001, time=40)
    )
    capture.add_map(BASE, DEMO, time=30).add_process("app", time=20)
    capture.add_jitmap({0xE000_0000_0000_0001: "script"}, pid=99)
    assert get_folded_stacks(read_from_bytes(bytes(capture)), jit=True) == {
        "app;spin": 1,
        "app;script_[j]": 1,
    }


def test_process_records_after_first_sample_apply_to_it(demo_addresses):
    capture = (
        SyscapBuilder()
        .add_sample(USER, demo_addresses["spin"])
        .add_process("app")
        .add_map(BASE, DEMO)
    )
    assert read_stacks(capture) == {"app;spin": 1}


def test_interleaved_file_chunks_are_joined_in_time_order():
    capture = make_app_capture().add_sample(USER, 0x100)
    table = capture.pack_symbol_table(*SYMBOLS)
    capture.add_chunk("/proc/mounts", b"x").add_chunk("__symbols__", table[40:], time=9)
    capture.add_chunk("/proc/cpuinfo", b"y").add_chunk(
        "__symbols__", table[:40], is_last=False, time=8
    )
    assert read_stacks(capture) == {"app;a": 1}


def test_kernel_symbols_come_from_embedded_kallsyms():
    symbols = (0x100, "T second"), (0, "T first"), (0x200, "t third"), (0x300, "T _etext")
    text = "".join(f"{KERNEL_TEXT + offset:x} {symbol}\n" for offset, symbol in symbols)
    capture = make_app_capture().add_file("/proc/kallsyms.gz", text).add_symbols(*SYMBOLS)
    # The return address is the first byte after `second`, whose last instruction is the call.
    capture.add_sample(KERNEL, KERNEL_TEXT + 0x200, KERNEL_TEXT + 0x200, USER, 0x100).add_sample(
        KERNEL, KERNEL_TEXT + 5
    )
    assert read_stacks(capture) == {
        "app;a;- - kernel - -;second;third": 1,
        "app;- - kernel - -;first": 1,
    }


def test_kernel_symbols_never_come_from_local_kernel():
    profile = read_fixture("3.46-no-symbols")
    assert {frame.name for frame in profile.frames if frame.kind == "kernel"} == {
        "[kernel.kallsyms]"
    }
    assert any("kernel functions show as" in note for note in profile.notes)


def test_kernel_symbols_in_old_table_apply_to_every_process():
    capture = make_app_capture().add_process("other", pid=2).add_sample(KERNEL, KERNEL_TEXT, pid=2)
    capture.add_symbols((KERNEL_TEXT, KERNEL_TEXT, 1, "schedule"), path="__symbols__")
    assert read_stacks(capture) == {"other;- - kernel - -;schedule": 1}


def test_forked_child_uses_parent_symbols():
    lines = get_folded_stacks(read_fixture("51-demo-fork"), pid=True)
    child = {stack: weight for stack, weight in lines.items() if stack.startswith("demo-33;")}
    assert sum(child.values()) == 20
    assert all(stack.endswith(";main;light;spin") for stack in child)


def test_fork_by_secondary_thread_inherits_process_mappings(demo_addresses):
    capture = make_app_capture().add_map(BASE, DEMO).add_fork(1, 2).add_fork(2, 3)
    capture.add_sample(USER, demo_addresses["spin"], pid=3).add_sample(
        USER, demo_addresses["heavy"], tid=2
    )
    assert get_folded_stacks(read_from_bytes(bytes(capture)), tid=True) == {
        "app-3/3;spin": 1,
        "app-1/2;heavy": 1,
    }


def test_exec_replaces_mappings_and_parent_symbols(demo_addresses):
    spin = demo_addresses["spin"]
    capture = (
        make_app_capture()
        .add_map(BASE, "/gone/app")
        .add_symbols((spin, spin + 9, 1, "old"))
        .add_fork(1, 2)
    )
    capture.add_sample(USER, spin, pid=2).add_process("new one", pid=2).add_map(BASE, DEMO, pid=2)
    capture.add_sample(USER, spin, pid=2).add_process("renamed", pid=2).add_sample(
        USER, spin, pid=2
    )
    assert read_stacks(capture) == {"app;old": 1, "new_one;spin": 1, "renamed;spin": 1}


def test_reused_pid_discards_previous_process_state(demo_addresses):
    capture = (
        make_app_capture()
        .add_map(BASE, "/gone/app")
        .add_fork(1, 2)
        .add_process("demo", pid=2)
        .add_map(BASE, DEMO, pid=2)
    )
    capture.add_sample(USER, demo_addresses["spin"], pid=2).add_record(RecordType.EXIT, pid=2)
    capture.add_fork(1, 2).add_sample(USER, demo_addresses["spin"], pid=2)
    assert read_stacks(capture) == {"demo;spin": 1, "app;[app]": 1}


def test_overlapping_mappings_are_selected_by_time():
    capture = (
        make_app_capture()
        .add_map(BASE, "/gone/one")
        .add_sample(USER, BASE)
        .add_map(BASE, "/gone/two")
    )
    assert read_stacks(capture.add_sample(USER, BASE).add_sample(USER, BASE)) == {
        "app;[one]": 1,
        "app;[two]": 2,
    }


def test_direct_recursion_is_kept():
    assert "demo;" + "recurse;" * 6 + "spin" in {
        re.sub(";.*main", "", stack) for stack in get_folded_stacks(read_fixture("51-demo-fork"))
    }


def test_empty_deep_and_unmapped_stacks_are_handled():
    capture = (
        make_app_capture()
        .add_symbols(*SYMBOLS)
        .add_sample()
        .add_sample(USER)
        .add_sample(USER, *[0x100] * 2000)
    )
    capture.add_sample(USER, 0x200, record_type=RecordType.TRACE).add_record(
        99, b"from the future"
    ).add_sample(0x300, pid=7)
    assert read_stacks(capture) == {"app": 1, "app" + ";a" * 2000: 1, "[process_7];[unknown]": 1}


def test_thread_ids_before_version_3_34_need_fork_record():
    capture = (
        make_app_capture().add_fork(1, 2).add_sample(USER, tid=0x7F3A1B).add_sample(USER, tid=2)
    )
    assert [thread.tid for thread in read_from_bytes(bytes(capture)).stacks.threads] == [1, 2]


def test_return_address_is_decremented_only_for_binary_lookup(demo_addresses):
    ordered = sorted(demo_addresses, key=demo_addresses.get)
    before = ordered[ordered.index("light") - 1]
    capture = (
        make_app_capture()
        .add_map(BASE, DEMO)
        .add_sample(USER, demo_addresses["light"], demo_addresses["light"])
    )
    assert read_stacks(capture) == {f"app;{before};light": 1}
    assert read_stacks(make_app_capture().add_symbols(*SYMBOLS).add_sample(USER, 0x300, 0x200)) == {
        "app;b;c": 1
    }


def test_placeholder_in_symbol_table_falls_back_to_binary(demo_addresses):
    spin = demo_addresses["spin"]
    capture = make_app_capture().add_map(BASE, DEMO).add_sample(USER, spin)
    assert read_stacks(capture.add_symbols((spin, spin, 1, "In file /x"), path="__symbols__")) == {
        "app;spin": 1
    }


def test_binary_with_wrong_inode_or_build_id_is_not_used(demo_addresses):
    def read_leaf(**identity):
        profile = read_from_bytes(
            bytes(
                make_app_capture()
                .add_map(BASE, DEMO, **identity)
                .add_sample(USER, demo_addresses["spin"])
            )
        )
        return profile.frames[0].name, any(str(DEMO) in note for note in profile.notes)

    inode = DEMO.stat().st_ino
    assert (
        read_leaf(inode=inode)
        == read_leaf(build_id=open_elf(str(DEMO)).build_id)
        == ("spin", False)
    )
    assert read_leaf(inode=inode + 1) == read_leaf(build_id="ab" * 20) == ("[demo]", True)


def test_missing_binary_needed_only_for_lines_gives_no_note():
    assert read_fixture("3.46-demo", lines=True).notes == ()


@pytest.mark.parametrize("kind", ["podman", "overlayfs", "bind", "btrfs", "flatpak"])
def test_binary_in_container_is_found_on_host(kind, demo_addresses, tmp_path):
    host = tmp_path / "my files"
    (host / "app").mkdir(parents=True)
    shutil.copy(DEMO, host / "app" / "demo")
    escaped = str(host).replace(" ", r"\040")
    capture = make_app_capture().add_map(BASE, "/app/demo").add_sample(USER, demo_addresses["spin"])
    assert read_stacks(capture) == {"app;[demo]": 1}
    if kind == "podman":
        capture.add_overlay(1, host).add_overlay(0, tmp_path)
    elif kind == "overlayfs":
        line = f"1 0 0:1 / / rw - overlay overlay rw,lowerdir=/gone:{escaped},upperdir=/gone2\n"
        capture.add_file("/proc/1/mountinfo.gz", line, pid=-1)
    elif kind == "flatpak":
        capture.add_file("/.flatpak-info", f"[Instance]\napp-path={host}/app\n")
    else:
        root, option = ("/@home/app", ",subvol=/@home") if kind == "btrfs" else ("/app", "")
        capture.add_file("/proc/mounts", f"/dev/sdz {escaped} {kind} rw{option} 0 0\n")
        capture.add_file("/proc/1/mountinfo", f"1 0 8:1 {root} /app ro master:1 - x /dev/sdz rw\n")
    assert read_stacks(capture) == {"app;spin": 1}


def test_memory_capture_reports_leaks_and_calloc_note():
    profile = read_fixture("3.46-memprof")
    metric = profile.metric
    assert (metric.name, metric.unit, metric.total) == ("allocated", "bytes", 17424)
    leaked = {
        stack: size
        for stack, size in get_folded_stacks(select_event(profile, "leaked")).items()
        if size
    }
    assert [(stack.split(";")[-2], size) for stack, size in leaked.items()] == [("leak", 10000)]
    assert any("calloc" in note for note in profile.notes)


def test_peak_and_temporary_follow_the_order_of_allocations():
    capture = make_app_capture().add_symbols(*SYMBOLS)
    records = [(0x10, 5), (0x20, 70), (0x20, 0), (0x30, 60), (0x10, 0), (0x30, 0), (0x20, 9)]
    for time, (address, size) in enumerate(records, 100):
        capture.add_allocation(address, size, *([0x100] if size else []), time=time)
    totals = {metric.name: metric.total for metric in read_from_bytes(bytes(capture)).metrics}
    assert totals == {"allocated": 144, "leaked": 9, "peak": 75, "allocations": 4, "temporary": 1}


def test_free_applies_only_to_its_process():
    capture = (
        make_app_capture()
        .add_symbols(*SYMBOLS)
        .add_allocation(0x10, 0, time=90)
        .add_allocation(0x10, 5, 0x100, time=80)
    )
    capture.add_allocation(0x20, 7, 0x200).add_allocation(0x20, 0, pid=2).add_allocation(
        0x30, 0, 0x300
    )
    profile = read_from_bytes(bytes(capture))
    assert (profile.sample_count, profile.metric.total) == (3, 12)
    assert get_folded_stacks(select_event(profile, "leaked")) == {"app;b": 7}


def test_colliding_counter_ids_are_separated_and_marks_are_read():
    profile = read_fixture("3.46-events")
    assert {counter.name: counter.values for counter in profile.counters} == {
        "Used (process 38)": [201.0, 201.0],
        "Used (process 43)": [252.0, 192.0],
        "items": [10, 20, 30, 40],
        "load": [0.25, 0.5, 0.75, 1.0],
    }
    assert [(mark.duration, mark.message) for mark in profile.marks][-1] == (4_000_000, "step 4")


def test_lost_samples_counter_is_cumulative():
    assert (
        read_from_bytes(
            bytes(
                make_app_capture().add_counter(1, "Sampler", "Lost Samples", 3, 8).add_sample(USER)
            )
        ).lost_sample_count
        == 8
    )


@pytest.mark.parametrize("name", ["3.46-demo", "51-demo-fork"])
def test_environment_is_omitted_from_saved_capture(name, tmp_path):
    assert b"DESKTOP_SESSION" in (FIXTURE_DIRECTORY / f"{name}.syscap").read_bytes()
    profile = read_fixture(name)
    assert profile.metadata["command"].startswith("/opt/demo/demo")
    save_to_path(profile, tmp_path / "copy.syscap")
    assert b"DESKTOP_SESSION" not in (tmp_path / "copy.syscap").read_bytes()


@pytest.mark.parametrize("tail", [b"\x30\0\0", b"\x30\0" + bytes(38), bytes(24), bytes(100_000)])
def test_truncated_file_returns_partial_profile(tail):
    complete = bytes(make_app_capture().add_symbols(*SYMBOLS).add_sample(USER, 0x100))
    profile = read_from_bytes(complete + tail)
    assert get_folded_stacks(profile) == {"app;a": 1}
    assert f"truncated at byte {len(complete)}" in profile.notes[0]


def test_header_alone_is_empty_and_invalid_header_is_rejected():
    assert read_from_bytes(bytes(SyscapBuilder())).metric.total == 0
    assert "inside the capture's header" in run_expecting_error(
        "prof-top", stdin=bytes(SyscapBuilder())[:200]
    )
    assert "not a Sysprof capture" in run_expecting_error(
        "prof-top", "-f", "syscap", stdin=b"x" * 300
    )


@pytest.mark.parametrize(
    "record_type, body",
    [
        (RecordType.SAMPLE, b"\xff\xff" + bytes(14)),
        (RecordType.SAMPLE, b""),
        (RecordType.MAP, bytes(8)),
        (RecordType.FORK, b""),
        (RecordType.JITMAP, b"\xff\xff\xff\xff" + bytes(12)),
        (RecordType.COUNTER_DEFINITIONS, b"\xff\xff" + bytes(6)),
        (RecordType.COUNTER_VALUES, b"\xff\xff" + bytes(6)),
        (RecordType.MARK, bytes(8)),
        (RecordType.FILE_CHUNK, b"\1\0\xff\xff" + bytes(260)),
        (RecordType.ALLOCATION, bytes(20) + b"\xff\xff"),
        (RecordType.OVERLAY, bytes(4) + b"\xff\xff\xff\xff"),
    ],
)
def test_count_exceeding_record_is_rejected_with_offset(record_type, body):
    with pytest.raises(InputError, match="corrupt at byte 256"):
        read_from_bytes(bytes(SyscapBuilder().add_record(record_type, body)))


@pytest.mark.parametrize("length", [0, 8, 27])
def test_invalid_record_length_is_rejected_with_offset(length):
    complete = bytes(make_app_capture().add_sample(USER))
    with pytest.raises(InputError, match=f"byte {len(complete)}: invalid record length {length}"):
        read_from_bytes(complete + bytes([length, 0]) + b"\1" * 62)


def test_embedded_file_above_size_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SYSCAP_FILE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_from_bytes(
            bytes(make_app_capture().add_sample(USER).add_file("__symbols__.gz", bytes(2 << 20)))
        )


def test_small_batches_and_blocks_give_same_stacks(monkeypatch):
    capture, expected = make_app_capture().add_symbols(*SYMBOLS), Counter()
    for sample_index in range(6000):
        digits = [sample_index * 7919 // 3**index % 3 for index in range(1 + sample_index % 7)]
        capture.add_sample(
            USER, *(0x100 * (1 + digit) + sample_index % 5 for digit in reversed(digits))
        )
        expected[";".join(["app", *("abc"[digit] for digit in digits)])] += 1
    monkeypatch.setattr(records, "_BATCH_BYTES", 1 << 16)
    monkeypatch.setattr(limits, "SYSCAP_BLOCK_ENTRIES", 100)
    profile = read_from_bytes(bytes(capture))
    assert (get_folded_stacks(profile), len(profile.stacks)) == (expected, len(expected))


@pytest.mark.parametrize("has_counter", [False, True])
def test_lost_samples_in_log_records_are_counted_once(has_counter):
    capture = SyscapBuilder().add_sample(0x1000)
    for domain, count in ((b"Sampler", 3), (b"Sampler", 4), (b"app", 100)):
        capture.add_record(
            RecordType.LOG, capture.pack("H6x32s", 8, domain) + b"Lost %d samples\0" % count
        )
    if has_counter:
        capture.add_counter(1, "Sampler", "Lost Samples", 3, 7)
    assert read_from_bytes(bytes(capture)).lost_sample_count == 7


def test_incomplete_record_marks_profile_truncated():
    data = bytes(SyscapBuilder().add_sample(0x1000).add_sample(0x1000))
    assert not read_from_bytes(data).truncated
    assert read_from_bytes(data[:-4]).truncated
