"""The perf.data reader on synthetic files. A frame in a missing binary is named [binary]."""

import gzip
import os
import re
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proftools.errors import InputError, ProftoolsError, UnsupportedError
from proftools.model.stacks import Thread
from proftools.perf.decoder import RecordDecoder
from proftools.perf.features import Features
from proftools.pipeline.load import read_profile
from proftools.readers.common.source import ReadOptions
from proftools.symbols.unwind.unwinder import Unwinder
from tests.helpers import perf_writer
from tests.helpers.commands import (
    get_folded_stacks,
    read_from_bytes,
    run_command,
    run_expecting_error,
)
from tests.helpers.perf_writer import KERNEL, USER, Feature, PerfWriter, RecordType

ADDRESS_A, ADDRESS_B, ADDRESS_C = 0x10000, 0x20000, 0x30000
KERNEL_TEXT = 0xFFFFFFFF81000000
PID = 5_000_001  # Above the maximum pid, so no real process has left a JIT map for it.
EXPECTED_STACKS = {"app;[a];[b]": 5, "app;[a]": 7}


def make_writer_with_process(writer=None):
    """Return a writer with a process named app, which has mapped the files a and b."""
    writer = writer or PerfWriter().add_event()
    writer.add_comm(1, PID, "app")
    writer.add_mmap(2, PID, ADDRESS_A, 0x1000, "/missing/a")
    writer.add_legacy_mmap(3, PID, ADDRESS_B, 0x1000, "/missing/b")
    return writer


def make_writer_with_samples(writer=None):
    writer = make_writer_with_process(writer)
    writer.add_sample(10, PID, [USER, ADDRESS_B + 8, ADDRESS_A + 8], period=5)
    writer.add_sample(11, PID, [USER, ADDRESS_A + 8], period=7)
    return writer


def summarize_metric(metric):
    return metric.name, metric.unit, metric.total


def read_stacks(writer, **options):
    return get_folded_stacks(read_from_bytes(writer.build_file(), **options))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("build_method", ["build_file", "build_pipe"])
@pytest.mark.parametrize("attr_size", [64, 128, 200])
def test_reader_with_any_format_byte_order_and_attr_size_gives_same_profile(
    order, build_method, attr_size
):
    writer = make_writer_with_samples(PerfWriter(order, attr_size).add_event())
    writer.features[Feature.HOSTNAME] = (
        writer.pack_string("odd") + b"x"
    )  # So that a pipe's records are not aligned.
    writer.features[Feature.CMDLINE] = (
        writer.pack("I", 2) + writer.pack_string("perf") + writer.pack_string("record")
    )
    writer.add_event_names("cpu-clock:u")
    profile = read_from_bytes(getattr(writer, build_method)())
    assert get_folded_stacks(profile) == EXPECTED_STACKS
    assert summarize_metric(profile.metric) == ("cpu-clock:u", "nanoseconds", 12)
    assert profile.metadata == {"host": "odd", "command": "perf record"}
    assert profile.samples.time.tolist() == [10, 11]


@pytest.mark.parametrize("build_method", ["build_file", "build_pipe"])
def test_gzip_on_standard_input_is_read(build_method):
    result = run_command(
        "prof-fold", "-q", stdin=gzip.compress(getattr(make_writer_with_samples(), build_method)())
    )
    assert result.stdout == b"app;[a] 7\napp;[a];[b] 5\n"


@given(
    st.sets(
        st.sampled_from(
            [
                perf_writer.IDENTIFIER,
                perf_writer.ADDR,
                perf_writer.ID,
                perf_writer.STREAM_ID,
                perf_writer.CPU,
            ]
        )
    )
)
def test_optional_sample_fields_are_parsed_in_record_order(extra):
    writer = make_writer_with_process(
        PerfWriter().add_event(perf_writer.DEFAULT_FIELDS + sum(extra))
    )
    writer.add_sample(20, PID, [USER, ADDRESS_A], period=3)
    writer.add_sample(10, PID, [USER, ADDRESS_A], period=4)
    writer.add_mmap(
        15, PID, ADDRESS_A, 0x1000, "/missing/c"
    )  # Its time is found from the record's end.
    assert read_stacks(writer) == {"app;[c]": 3, "app;[a]": 4}


@pytest.mark.parametrize(
    "first, second",
    [
        (perf_writer.ID | perf_writer.ADDR,) * 2,
        (perf_writer.IDENTIFIER, perf_writer.IDENTIFIER | perf_writer.CPU),
    ],
)
def test_multiple_events_are_separated_by_id(first, second):
    writer = PerfWriter().add_event(perf_writer.DEFAULT_FIELDS | first, ids=(3, 4))
    make_writer_with_samples(
        writer.add_event(perf_writer.DEFAULT_FIELDS | second, ids=(5,), config=2).add_event(
            perf_writer.DEFAULT_FIELDS | first, (6,), 9
        )
    )
    writer.add_mmap(20, PID, ADDRESS_A, 0x1000, "/missing/c", event=1)
    for time in (12, 13, 21):
        writer.add_sample(time, PID, [USER, ADDRESS_A], period=100, event=1)
    profile = read_from_bytes(writer.build_file())
    assert [summarize_metric(metric) for metric in profile.metrics] == [
        ("cpu-clock", "nanoseconds", 12),
        ("page-faults", "events", 300),
    ]
    assert get_folded_stacks(profile) == {"app;[a]": 200, "app;[c]": 100}


def test_samples_of_unlisted_event_are_skipped_with_note():
    writer = make_writer_with_samples(
        PerfWriter()
        .add_event(perf_writer.DEFAULT_FIELDS | perf_writer.ID)
        .add_event(perf_writer.DEFAULT_FIELDS | perf_writer.ID, (2,))
    )
    writer.add_event(perf_writer.DEFAULT_FIELDS | perf_writer.ID, (3,)).add_sample(
        12, PID, [USER, ADDRESS_A], event=2
    )
    writer.events.pop()
    profile = read_from_bytes(writer.build_file())
    assert get_folded_stacks(profile) == EXPECTED_STACKS
    assert "skipped 1 sample of events that the file does not list" in profile.notes


@pytest.mark.parametrize(
    "flags, metric", [((), ("nanoseconds", 2000)), ((perf_writer.FREQUENCY,), ("samples", 2))]
)
def test_sample_without_period_field_uses_attr_period_or_count(flags, metric):
    writer = make_writer_with_samples(
        PerfWriter().add_event(
            perf_writer.DEFAULT_FIELDS - perf_writer.PERIOD,
            flags=(perf_writer.SAMPLE_ID_ALL, *flags),
        )
    )
    actual = read_from_bytes(writer.build_file()).metric
    assert (actual.unit, actual.total) == metric


@pytest.mark.parametrize(
    "layout, values", [(0, [9]), (19, [9, 1, 1, 0]), (8, [2, 9, 9]), (27, [2, 1, 1, 9, 0, 9, 0])]
)
def test_read_field_without_ids_is_skipped(layout, values):
    writer = make_writer_with_process(
        PerfWriter().add_event(perf_writer.DEFAULT_FIELDS | perf_writer.READ, read_format=layout)
    )
    writer.add_sample(10, PID, [USER, ADDRESS_B, ADDRESS_A + 1], read=values, period=5)
    assert read_stacks(writer) == {"app;[a];[b]": 5}


def test_group_read_weights_each_member_by_counter_delta():
    writer = PerfWriter().add_event(
        perf_writer.DEFAULT_FIELDS | perf_writer.READ | perf_writer.ID, read_format=13
    )
    make_writer_with_process(
        writer.add_event(
            perf_writer.DEFAULT_FIELDS | perf_writer.READ | perf_writer.ID,
            ids=(2,),
            config=2,
            read_format=13,
        )
    )
    writer.add_sample(10, PID, [USER, ADDRESS_A], read=[2, 0, 100, 1, 3, 2])
    writer.add_sample(11, PID, [USER, ADDRESS_B], read=[2, 0, 250, 1, 3, 2])
    profile = read_from_bytes(writer.build_file())
    assert get_folded_stacks(profile) == {"app;[a]": 100, "app;[b]": 150}
    assert summarize_metric(profile.metrics[1]) == ("page-faults", "events", 3)


def test_samples_without_callchains_or_times_use_file_order():
    writer = make_writer_with_samples(
        PerfWriter().add_event(perf_writer.IP | perf_writer.TID | perf_writer.PERIOD)
    )
    writer.add_mmap(0, PID, ADDRESS_A, 0x1000, "/missing/c")
    writer.add_sample(0, PID, [USER, ADDRESS_A])
    profile = read_from_bytes(writer.build_file())
    assert get_folded_stacks(profile) == {"app;[b]": 5, "app;[a]": 7, "app;[c]": 1}
    assert profile.samples.time is None
    assert any("without -g" in note for note in profile.notes)


def test_empty_callchain_falls_back_to_sampled_address():
    writer = make_writer_with_process()
    writer.add_sample(10, PID, [], ip=ADDRESS_B)
    assert read_stacks(writer) == {"app;[b]": 1}


def test_unknown_records_and_trailing_payloads_are_skipped():
    writer = make_writer_with_process()
    for record_type in (5, 6, 68, 69, 73, 74, 82, 200):
        writer.add_record(record_type, bytes(24))
    writer.add_record(RecordType.TRACING_DATA, writer.pack("II", 40, 0))
    writer.records.append(b"\xff" * 40)
    assert read_stacks(make_writer_with_samples(writer)) == EXPECTED_STACKS


def test_record_body_resembling_samples_is_not_decoded():
    writer = make_writer_with_samples()
    writer.add_record(200, b"".join(writer.records[-2:] * 3))
    writer.records += writer.records[-3:-1]
    assert read_stacks(writer) == {stack: 2 * weight for stack, weight in EXPECTED_STACKS.items()}


@pytest.mark.parametrize("record_type", [RecordType.COMPRESSED, RecordType.COMPRESSED2])
@pytest.mark.parametrize("build_method", ["build_file", "build_pipe"])
def test_compressed_records_form_one_stream_mixed_with_plain_records(record_type, build_method):
    writer = make_writer_with_samples()
    writer.compress(first_index=1, record_type=record_type)
    writer.add_sample(12, PID, [USER, ADDRESS_B])
    assert get_folded_stacks(
        read_from_bytes(getattr(writer, build_method)())
    ) == EXPECTED_STACKS | {"app;[b]": 1}


@given(st.lists(st.integers(1, 90), min_size=1))
def test_decoder_with_any_chunk_sizes_gives_same_recording(sizes):
    writer = make_writer_with_samples()
    writer.add_switch(31, PID, PID + 1, 0)
    writer.add_switch(30, PID, PID + 1, perf_writer.MISC_SWITCH_OUT | perf_writer.MISC_PREEMPTED)
    writer.add_record(RecordType.TRACING_DATA, writer.pack("II", 100, 0))
    writer.records.append(b"\xff" * 100)
    writer.add_sample(12, PID, [USER, ADDRESS_B])
    decoder, data = RecordDecoder(Unwinder(lambda _: None)), b"".join(writer.records)
    decoder.add_event(writer.events[0][0])
    for size in (*sizes, len(data)):
        decoder.feed(data[:size])
        data = data[size:]
    recording = decoder.finish()
    ((_, _, samples),) = recording.events
    addresses, offsets = recording.callchains
    callchains = [addresses[offsets[index] : offsets[index + 1]] for index in samples.callchain]
    assert [callchain.tolist() for callchain in callchains] == [
        [USER, ADDRESS_B + 8, ADDRESS_A + 8],
        [USER, ADDRESS_A + 8],
        [USER, ADDRESS_B],
    ]
    assert [column.tolist() for column in recording.context_switches] == [
        [PID] * 2,
        [PID + 1] * 2,
        [30, 31],
        [True, False],
        [True, False],
    ]


def test_build_id_without_size_flag_has_twenty_bytes():
    writer = PerfWriter()
    writer.add_build_id("/new", b"\xab" * 8)
    writer.add_build_id("/old", b"\xab" * 8, misc=perf_writer.MODE_USER)
    writer.add_build_id(
        "/guest", b"\xab" * 8, misc=perf_writer.MISC_BUILD_ID_SIZE | perf_writer.MODE_GUEST_USER
    )
    features = Features("<")
    features.parse_feature(Feature.BUILD_ID, writer.features[Feature.BUILD_ID])
    assert features.build_id_by_path == {"/new": "ab" * 8, "/old": "ab" * 8 + "00" * 12}


def test_lost_count_from_both_record_types_is_not_summed():
    writer = make_writer_with_samples()
    for lost in (400, 57):
        writer.add_record(RecordType.LOST, writer.pack_u64s([1, lost, 0, 0]))
    writer.add_record(RecordType.LOST_SAMPLES, writer.pack_u64s([465, 0, 0]))
    assert read_from_bytes(writer.build_file()).lost_sample_count == 465


def test_lost_count_with_hardware_losses_adds_them_to_buffer_overflows():
    writer = make_writer_with_samples()
    writer.add_record(RecordType.LOST, writer.pack_u64s([1, 400, 0, 0]))
    writer.add_record(RecordType.LOST_SAMPLES, writer.pack_u64s([30, PID, 12]))
    writer.add_record(RecordType.LOST_SAMPLES, writer.pack_u64s([400, 0, 0]))
    assert read_from_bytes(writer.build_file()).lost_sample_count == 430


def test_truncated_flag_is_set_only_if_samples_may_be_missing():
    writer = make_writer_with_samples()
    assert read_from_bytes(writer.build_file()[:-1]).truncated
    writer.features[Feature.HOSTNAME] = writer.pack_string("host")
    assert read_from_bytes(writer.build_file(killed=True)).truncated
    assert read_from_bytes(writer.build_pipe()[:-1]).truncated
    for data in (writer.build_file(), writer.build_pipe(), writer.build_file()[:-1]):
        assert not read_from_bytes(data).truncated


def test_kernel_module_without_symbols_is_named_after_its_file():
    writer, start = make_writer_with_process(), 0xFFFFFFFFC0100000
    writer.add_legacy_mmap(
        0, -1, start, 0x1000, "/lib/modules/4.4/demo_wifi.ko", misc=perf_writer.MODE_KERNEL
    )
    writer.add_sample(10, PID, [KERNEL, start + 8], period=3)
    writer.add_sample(11, PID, [KERNEL, start + 0x1000])
    assert read_stacks(writer) == {"app;[demo_wifi.ko]": 3, "app;[[kernel.kallsyms]]": 1}


def test_lost_count_excludes_samples_dropped_by_bpf_filter():
    writer = make_writer_with_samples()
    writer.add_record(
        RecordType.LOST_SAMPLES,
        writer.pack_u64s([465, 0, 0]),
        misc=perf_writer.MISC_LOST_SAMPLES_BPF,
    )
    assert read_from_bytes(writer.build_file()).lost_sample_count == 0


@given(st.randoms(use_true_random=False))
def test_shuffled_records_are_applied_in_time_order(random):
    writer = make_writer_with_samples()
    writer.add_fork(12, PID, PID + 1)
    writer.add_mmap(13, PID + 1, ADDRESS_B, 0x1000, "/missing/c")
    writer.add_comm(14, PID + 1, "two words")
    writer.add_sample(15, PID + 1, [USER, ADDRESS_B, ADDRESS_A + 1])
    writer.add_record(RecordType.FINISHED_ROUND)
    random.shuffle(writer.records)
    assert read_stacks(writer) == EXPECTED_STACKS | {"two_words;[a];[c]": 1}


def test_newer_code_mapping_overrides_older_but_data_mapping_is_ignored():
    writer = make_writer_with_process()
    writer.add_mmap(20, PID, ADDRESS_A + 0x100, 0x100, "/missing/c")
    writer.add_mmap(
        20,
        PID,
        ADDRESS_A,
        0x1000,
        "/missing/data",
        misc=perf_writer.MISC_MMAP_DATA | perf_writer.MODE_USER,
    )
    for time in (10, 30):
        writer.add_sample(
            time, PID, [USER, ADDRESS_A + 0x200, ADDRESS_A + 0x200, ADDRESS_A + 0x100]
        )
    assert read_stacks(writer) == {"app;[a];[a];[a]": 1, "app;[a];[c];[a]": 1}


def test_fork_copies_mappings_and_thread_shares_them():
    writer = make_writer_with_process()
    writer.add_fork(10, PID, PID + 1)
    writer.add_fork(10, PID, PID, tid=PID + 2)
    writer.add_mmap(11, PID, ADDRESS_B, 0x1000, "/missing/c")
    writer.add_comm(12, PID, "renamed")
    writer.add_sample(20, PID + 1, [USER, ADDRESS_B], period=2)
    writer.add_sample(20, PID, [USER, ADDRESS_B], tid=PID + 2, period=3)
    writer.add_sample(20, PID, [USER, ADDRESS_B], period=4)
    profile = read_from_bytes(writer.build_file())
    assert get_folded_stacks(profile) == {"app;[b]": 2, "app;[c]": 3, "renamed;[c]": 4}
    assert profile.stacks.threads[1] == Thread("app", PID, PID + 2, "renamed")


def test_exit_keeps_mappings_and_reused_pid_replaces_them():
    writer = make_writer_with_process()
    writer.add_fork(5, 1, PID, record_type=RecordType.EXIT)
    writer.add_sample(6, PID, [USER, ADDRESS_A])
    writer.add_fork(7, 1, PID)
    writer.add_sample(8, PID, [USER, ADDRESS_A])
    writer.add_sample(8, 0, [USER, ADDRESS_A])
    assert read_stacks(writer) == {"app;[a]": 1, f":{PID};[unknown]": 1, "swapper;[unknown]": 1}


def test_synthesized_fork_copies_no_mappings():
    writer = make_writer_with_process()
    writer.add_fork(5, PID, PID + 1, misc=perf_writer.MISC_FORK_EXEC)
    writer.add_sample(6, PID + 1, [USER, ADDRESS_A])
    assert read_stacks(writer) == {"app;[unknown]": 1}


def test_exec_keeps_old_mappings_until_first_user_sample():
    writer = make_writer_with_process()
    writer.add_comm(10, PID, "new", exec=True)
    writer.add_mmap(11, PID, ADDRESS_C, 0x1000, "/missing/c")
    writer.add_sample(12, PID, [KERNEL, KERNEL_TEXT, USER, ADDRESS_A], period=1)
    writer.add_sample(13, PID, [KERNEL, KERNEL_TEXT, USER, ADDRESS_C], period=2)
    writer.add_sample(14, PID, [USER, ADDRESS_C], period=3)
    writer.add_sample(15, PID, [KERNEL, KERNEL_TEXT, USER, ADDRESS_A], period=4)
    assert read_stacks(writer) == {
        "new;[a];[[kernel.kallsyms]]": 1,
        "new;[c];[[kernel.kallsyms]]": 2,
        "new;[c]": 3,
        "new;[unknown];[[kernel.kallsyms]]": 4,
    }


@pytest.mark.parametrize("use_mmap2", [False, True])
def test_return_address_in_relocated_kernel_resolves_to_caller(tmp_path, use_mmap2):
    symbols = (("_text", 0), ("outer", 0x100), ("inner", 0x200), ("_etext", 0x300))
    text = "".join(f"{KERNEL_TEXT + offset:x} T {name}\n" for name, offset in symbols)
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc" / "kallsyms").write_text(text)
    writer, relocated_text = make_writer_with_process(), KERNEL_TEXT + 0x200000
    mmap = writer.add_mmap if use_mmap2 else writer.add_legacy_mmap
    mmap(
        0,
        -1,
        relocated_text,
        0x300,
        "[kernel.kallsyms]_text",
        offset=relocated_text,
        misc=perf_writer.MODE_KERNEL,
    )
    writer.add_mmap(4, PID, ADDRESS_B - 0x1000, 0x1000, "/missing/c")
    writer.add_sample(
        10,
        PID,
        [KERNEL, relocated_text + 0x200, relocated_text + 0x200, USER, ADDRESS_B, ADDRESS_B],
    )
    assert read_stacks(writer, sysroot=str(tmp_path)) == {"app;[c];[b];outer;inner": 1}


def test_guest_markers_are_frames_and_unknown_markers_are_addresses():
    writer = make_writer_with_process()
    writer.add_sample(
        10,
        PID,
        [
            perf_writer.HYPERVISOR,
            ADDRESS_A,
            perf_writer.GUEST_KERNEL,
            ADDRESS_A,
            USER,
            ADDRESS_A,
            2**64 - 1,
            ADDRESS_B + 1,
        ],
    )
    assert read_stacks(writer) == {"app;[b];[unknown];[a];[[guest]];[[hypervisor]]": 1}


def test_ksymbol_record_names_bpf_program():
    writer = make_writer_with_process()
    writer.add_record(
        RecordType.KSYMBOL,
        writer.pack("QIHH", KERNEL_TEXT, 64, 1, 0)
        + perf_writer.pad_string("bpf_prog_1_x")
        + bytes(16),
    )
    writer.add_sample(10, PID, [KERNEL, KERNEL_TEXT + 63])
    assert read_stacks(writer) == {"app;bpf_prog_1_x": 1}


def test_deferred_user_callchains_are_joined_by_cookie():
    writer = make_writer_with_process()
    writer.add_record(
        RecordType.CALLCHAIN_DEFERRED,
        writer.pack_u64s([ADDRESS_A + 1, 2, ADDRESS_B, ADDRESS_A + 1, 0, 0]),
    )
    for cookie, period in ((ADDRESS_A + 1, 1), (ADDRESS_A + 1, 2), (99, 4)):
        writer.add_sample(
            10, PID, [KERNEL, KERNEL_TEXT, perf_writer.DEFERRED, cookie], period=period
        )
    assert read_stacks(writer) == {
        "app;[a];[b];[[kernel.kallsyms]]": 3,
        "app;[cut];[[kernel.kallsyms]]": 4,
    }


def test_jit_map_has_absolute_addresses_and_applies_to_forked_child(tmp_path):
    (tmp_path / f"perf-{PID}.map").write_text(f"{ADDRESS_C + 16:x} 10 JS:*run it\n")
    writer = make_writer_with_process()
    writer.add_mmap(4, PID, ADDRESS_C, 0x1000, "//anon", offset=0x7000)
    writer.add_fork(5, PID, PID + 1)
    writer.add_sample(10, PID + 1, [USER, ADDRESS_C + 16, ADDRESS_C + 32])
    assert read_stacks(writer, symbol_dirs=(str(tmp_path),)) == {"app;JS:*run it;JS:*run it": 1}


@pytest.mark.parametrize("depth, has_note", [(126, False), (127, True)])
def test_stack_at_depth_limit_is_reported(depth, has_note):
    writer = make_writer_with_process()
    writer.add_sample(10, PID, [USER, *[ADDRESS_A + 1] * depth])
    assert (
        any("limit of 127 frames" in note for note in read_from_bytes(writer.build_file()).notes)
        == has_note
    )


def make_stack_copy_writer(fields=0, **attr):
    fields |= perf_writer.DEFAULT_FIELDS | perf_writer.REGS_USER | perf_writer.STACK_USER
    flags = (perf_writer.SAMPLE_ID_ALL, perf_writer.NO_USER_CHAIN)
    return PerfWriter().add_event(fields, flags=flags, **{"registers": 0xFF0FFF} | attr)


def pack_stack_copy(writer, abi=2, filled=32):
    """Pack a stack in b, called from a, whose saved frame pointer lies outside the copy."""
    registers = [0] * 6 + [0x7010, 0x7000, ADDRESS_B] + [0] * 11
    return writer.pack_u64s(
        [abi, *registers, 48, 0, 0, 0x7020, ADDRESS_A + 1, 0x9000, ADDRESS_B + 1, filled]
    )


def test_stack_copy_after_raw_data_and_branches_is_unwound():
    writer = make_writer_with_process(
        make_stack_copy_writer(perf_writer.RAW | perf_writer.BRANCH_STACK, branches=1 << 17)
    )
    before = writer.pack("I", 12) + bytes(12) + writer.pack_u64s([1, 0, 1, 2, 3])
    writer.add_sample(10, PID, [KERNEL, KERNEL_TEXT], tail=before + pack_stack_copy(writer))
    writer.add_sample(
        11, PID, [KERNEL, KERNEL_TEXT], tail=before + writer.pack_u64s([0, 0]), period=2
    )
    writer.add_sample(
        12, PID, [], ip=ADDRESS_B, tail=before + pack_stack_copy(writer, abi=1), period=4
    )
    profile = read_from_bytes(writer.build_file())
    assert get_folded_stacks(profile) == {
        "app;[cut];[a];[b];[[kernel.kallsyms]]": 1,
        "app;[[kernel.kallsyms]]": 2,
        "app;[cut];[b]": 4,
    }
    assert any("32-bit" in note for note in profile.notes)
    assert any("start with [cut]" in note for note in profile.notes)


def test_unwinding_waits_for_mappings_of_next_round():
    writer = make_stack_copy_writer()
    writer.add_sample(10, PID, [], ip=ADDRESS_B, tail=pack_stack_copy(writer))
    decoder = RecordDecoder(Unwinder(lambda _: None))
    decoder.add_event(writer.events[0][0])
    for records in ([writer.records.pop()], make_writer_with_process(writer).records):
        decoder.feed(b"".join(records))
        decoder.finish_round()
    assert decoder.finish().callchains.values.tolist()[:3] == [USER, ADDRESS_B, ADDRESS_A + 1]


def make_unsupported_recording(content):
    if content == "LBR call stacks":
        writer = PerfWriter().add_event(
            perf_writer.DEFAULT_FIELDS | perf_writer.BRANCH_STACK, branches=1 << 11
        )
    elif content == "hardware trace":
        writer = PerfWriter().add_event()
        writer.add_record(RecordType.AUXTRACE_INFO, bytes(8))
    else:
        writer = make_stack_copy_writer(registers=2**32 - 1)
        if "riscv64" in content:
            writer.features[Feature.ARCH] = writer.pack_string("riscv64")
    return make_writer_with_samples(writer)


@pytest.mark.parametrize("build_method", ["build_file", "build_pipe"])
@pytest.mark.parametrize(
    "content", ["LBR call stacks", "hardware trace", "riscv64 registers", "not those of x86-64"]
)
def test_unsupported_content_without_perf_is_named_in_error(
    monkeypatch, tmp_path, content, build_method
):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UnsupportedError, match=f"{content}.*install perf"):
        read_from_bytes(getattr(make_unsupported_recording(content), build_method)())


def test_killed_recording_is_read_to_end_of_file():
    writer = make_writer_with_samples()
    writer.features[Feature.HOSTNAME] = writer.pack_string("never written")
    profile = read_from_bytes(writer.build_file(killed=True) + writer.records[-1][:20])
    assert get_folded_stacks(profile) == EXPECTED_STACKS
    assert "killed" in profile.notes[0]


@pytest.mark.parametrize("build_method", ["build_file", "build_pipe"])
def test_truncated_file_returns_partial_profile(build_method):
    writer = make_writer_with_samples()
    data, last = getattr(writer, build_method)(), len(writer.records[-1])
    for truncated in (
        *(data[:-missing] for missing in (1, 9, last - 1)),
        data[:-last] + bytes(last),
    ):
        profile = read_from_bytes(truncated)
        assert get_folded_stacks(profile) == {"app;[a];[b]": 5}
        assert f"truncated at byte {len(data) - last}" in profile.notes[0]


def test_file_truncated_in_features_keeps_all_samples():
    writer = make_writer_with_samples()
    writer.add_event_names("cpu-clock")
    profile = read_from_bytes(writer.build_file()[:-3])
    assert get_folded_stacks(profile) == EXPECTED_STACKS
    assert any("truncated after its samples" in note for note in profile.notes)


def test_corrupt_length_or_count_is_rejected_with_offset(tmp_path):
    writer = make_writer_with_samples()
    writer.add_event_names("cpu-clock")
    data = writer.build_file()
    sample, names = data.index(writer.records[-2]), data.index(writer.features[Feature.EVENT_DESC])
    for offset, layout, value, expected_offset in (
        (8, "Q", 2**40, 8),
        (16, "Q", 0, 16),
        (32, "Q", 2**60, 24),
        (40, "Q", 2**60, 40),
        (248, "Q", 2**60, 240),
        (sample, "Q", 0, sample),
        (sample + 6, "H", 4, sample),
        (sample + 6, "H", 0xFFF8, sample),
        (sample + 40, "Q", 2**61 + 3, sample),
        (sample + 40, "Q", 4, sample),
        (names, "I", 2**32 - 1, names),
    ):
        patch = writer.pack(layout, value)
        corrupted = data[:offset] + patch + data[offset + len(patch) :]
        with pytest.raises(InputError, match=f"is corrupt at byte {expected_offset:,}: "):
            read_from_bytes(corrupted)
    (tmp_path / "perf.data").write_bytes(corrupted)
    line = run_expecting_error("prof-fold", "perf.data", cwd=tmp_path)
    assert re.fullmatch(r"prof-fold: perf.data is corrupt at byte \d+: .+; record it again.*", line)


def test_invalid_input_is_rejected_with_cause():
    with pytest.raises(InputError, match="obsolete"):
        read_from_bytes(b"PERFFILE" + bytes(200))
    with pytest.raises(InputError, match="contains no samples"):
        read_from_bytes(make_writer_with_process().build_file())
    with pytest.raises(InputError, match="is in the folded format, not perf-data"):
        read_from_bytes(b"main;f 1\n", "perf-data")
    writer = make_writer_with_samples()
    writer.add_record(RecordType.COMPRESSED, b"not zstd")
    with pytest.raises(InputError, match="compressed records are invalid"):
        read_from_bytes(writer.build_file())


def make_writer_with_all_records():
    writer = make_stack_copy_writer(perf_writer.IDENTIFIER | perf_writer.RAW)
    make_writer_with_process(
        writer.add_event(
            perf_writer.DEFAULT_FIELDS | perf_writer.IDENTIFIER | perf_writer.READ,
            ids=(2,),
            read_format=12,
        )
    )
    writer.add_fork(4, PID, PID + 1)
    writer.add_comm(5, PID + 1, "new", exec=True)
    writer.add_sample(
        10, PID, [KERNEL, KERNEL_TEXT], tail=writer.pack("II", 4, 0) + pack_stack_copy(writer)
    )
    writer.add_sample(
        11, PID + 1, [KERNEL, KERNEL_TEXT, perf_writer.DEFERRED, 7], event=1, read=[1, 5, 2]
    )
    writer.add_record(RecordType.CALLCHAIN_DEFERRED, writer.pack_u64s([7, 1, ADDRESS_A]))
    writer.add_record(RecordType.LOST, writer.pack_u64s([1, 3, 0, 0, 1]))
    writer.add_record(
        RecordType.KSYMBOL,
        writer.pack("QIHH", KERNEL_TEXT, 64, 1, 0) + perf_writer.pad_string("bpf") + bytes(24),
    )
    writer.add_build_id("/missing/a", b"1234")
    writer.add_event_names("one", "two")
    return writer


@pytest.mark.fuzz
@given(st.randoms(use_true_random=False), st.sampled_from(["build_file", "build_pipe"]))
def test_random_corruption_gives_profile_or_one_line_error(random, build_method):
    original = getattr(make_writer_with_all_records(), build_method)()
    for _ in range(6):
        data = bytearray(original[: random.choice([None, None, random.randrange(len(original))])])
        for _ in range(random.randint(1, 4)):
            offset = random.randrange(len(original))
            data[offset : offset + 1] = random.choice(
                [b"\0", b"\xff", b"\x80", random.randbytes(1)]
            )
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", os.devnull)
            try:
                get_folded_stacks(read_from_bytes(bytes(data)))
            except ProftoolsError as error:
                assert "\n" not in str(error)


def test_peak_memory_with_stack_copies_is_below_half_of_file_size(tmp_path):
    writer = make_writer_with_process(make_stack_copy_writer())
    registers = [0] * 7 + [0x7000, ADDRESS_A] + [0] * 11
    copy = writer.pack_u64s([2, *registers, 32768]) + bytes(32768) + writer.pack_u64s([32768])
    writer.add_sample(10, PID, [], ip=ADDRESS_A, tail=copy)
    writer.add_record(RecordType.FINISHED_ROUND)
    writer.records += writer.records[-2:] * 3000
    path, progress = tmp_path / "perf.data", []
    path.write_bytes(writer.build_file())
    tracemalloc.start()
    try:
        profile = read_profile(
            path, options=ReadOptions(progress=lambda *counts: progress.append(counts))
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert profile.sample_count == 3001
    assert peak < path.stat().st_size / 2
    assert len(progress) > 10 and progress == sorted(progress)
    path.unlink()
