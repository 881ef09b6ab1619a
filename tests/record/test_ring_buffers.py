"""Tests of the path of records from the kernel's ring buffers to the decoder."""

import os
import struct
from contextlib import ExitStack

import pytest

from proftools.record.options import RecordOptions
from proftools.record.perf_events import backlog, sampler
from proftools.record.perf_events.draining import trim_stack_copies
from proftools.record.perf_events.ring_buffer import RingBufferReader
from proftools.record.recorder import record_profile
from tests.helpers.recording import (
    build_program,
    parse_workload_output,
    read_steal_time,
    require_perf_events,
    sum_stack_weights,
)

ROUNDS = [bytes([number]) * 100 for number in range(10)]


def pack_record(record_type, body):
    return struct.pack("<IHH", record_type, 2, 8 + len(body)) + body


def pack_sample(stack, size):
    """Pack a sample with a 16-byte prefix, and `stack` in a copy of `size` bytes."""
    copy = struct.pack(f"<Q{size}sQ", size, stack, len(stack)) if size else bytes(8)
    return pack_record(9, b"p" * 16 + copy)


def test_trim_stack_copies_keeps_used_bytes_and_other_records():
    lookalike = pack_record(10, pack_sample(b"", 64)[8:])
    unchanged = pack_sample(b"", 0) + lookalike + pack_sample(b"f" * 64, 64)
    records = pack_sample(b"s" * 13, 64) + unchanged + pack_sample(b"", 64)
    expected = pack_sample(b"s" * 13, 16) + unchanged + pack_sample(b"", 8)
    assert trim_stack_copies(memoryview(records), 64) == expected


@pytest.fixture
def small_backlog(monkeypatch):
    monkeypatch.setattr(backlog, "_MAX_MEMORY_BYTES", 200)
    monkeypatch.setattr(backlog, "_MAX_FILE_BYTES", 800)
    with ExitStack() as cleanup:
        yield backlog.Backlog(cleanup)


def test_backlog_beyond_memory_limit_keeps_order_and_reuses_file(small_backlog):
    for _ in range(2):
        for records in ROUNDS:
            assert not small_backlog.full()
            small_backlog.put(records)
        assert small_backlog.full()
        assert list(small_backlog.pop_rounds()) == [ROUNDS]


def test_backlog_full_disk_keeps_round_and_reports_full(small_backlog, monkeypatch):
    monkeypatch.setattr(os, "pwrite", lambda *_: 1)
    for records in ROUNDS[:3]:
        small_backlog.put(records)
    assert small_backlog.full()
    assert list(small_backlog.pop_rounds()) == [ROUNDS[:3]]
    assert not small_backlog.full()


@pytest.mark.parametrize("is_isolated", [False, True])
def test_ring_buffer_reader_start_returns_after_first_round(is_isolated):
    with ExitStack() as cleanup:
        reader = RingBufferReader([], 0, cleanup, is_isolated=is_isolated)
        reader.start()
        assert list(reader.backlog.pop_rounds()) == [[b""]]


def test_record_profile_isolated_reader_with_file_backlog_keeps_samples(
    recorder, monkeypatch, capfd
):
    require_perf_events(recorder.run("true"))
    monkeypatch.setattr(sampler, "_is_ring_small", lambda *_: True)
    monkeypatch.setattr(backlog, "_MAX_MEMORY_BYTES", 0)
    steal_time = read_steal_time()
    profile = record_profile(RecordOptions(command=[build_program(), "split", "300"])).profile
    expected = parse_workload_output(capfd.readouterr().out)["heavy"]
    tolerance = read_steal_time() - steal_time + profile.lost_sample_count * profile.metric.period
    total = sum_stack_weights(profile, "main", "heavy", "leaf")
    assert total == pytest.approx(expected, abs=0.15 * expected + tolerance)
