"""Ordering, errors and shutdown of worker threads."""

import gc
import os
import select
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from proftools.arrays.parallel import map_in_threads, prefetch_items, start_in_thread
from proftools.readers.common.source import InputStream


def test_map_in_threads_out_of_order_completion_keeps_order():
    second_done = threading.Event()

    def negate_item(item):
        if item == 0:
            assert second_done.wait(60)
        second_done.set()
        return -item

    assert list(map_in_threads(iter(range(50)), [negate_item, negate_item])) == [
        -item for item in range(50)
    ]


@pytest.mark.parametrize("in_worker", [False, True])
def test_map_in_threads_error_follows_earlier_results(in_worker):
    def divide_six(number):
        return 6 // number

    numbers, received = iter([3, 2, 1, 0, -1]), []
    results = (
        map_in_threads(numbers, [divide_six] * 2)
        if in_worker
        else prefetch_items(map(divide_six, numbers))
    )
    with pytest.raises(ZeroDivisionError):
        received.extend(results)
    assert received == [2, 3, 6]


def test_map_in_threads_closed_iterator_stops_workers():
    existing_threads, numbers = set(threading.enumerate()), count()
    results = map_in_threads(numbers, [abs] * 3)
    next(results)
    workers = set(threading.enumerate()) - existing_threads
    results.close()
    for worker in workers:
        worker.join(60)
    assert len(workers) == 2
    assert not any(worker.is_alive() for worker in workers)
    assert next(numbers) < 10


@pytest.fixture
def poll_blocked(monkeypatch):
    """Return an event that is set when a poll of a pipe is about to block."""
    event, real_poll = threading.Event(), select.poll

    class Poll:
        def __init__(self):
            self.real = real_poll()
            self.register = self.real.register

        def poll(self):
            if not self.real.poll(0):
                event.set()
            return self.real.poll()

    monkeypatch.setattr(select, "poll", Poll)
    return event


@pytest.mark.parametrize("blocking", [True, False])
def test_input_stream_slow_pipe_waits_without_lock(blocking, poll_blocked):
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(read_descriptor, blocking)
    with (
        open(read_descriptor, "rb") as stream,
        ThreadPoolExecutor() as pool,
        open(write_descriptor, "wb", 0) as out,
    ):
        out.write(b"main;first 1\n")
        text = pool.submit(InputStream(stream, "a pipe").read_all)
        assert poll_blocked.wait(60)
        # This takes the lock, as closing the stream after Ctrl-C does.
        pool.submit(stream.readinto, bytearray()).result(60)
        out.write(b"main;second 2\n")
    assert text.result() == b"main;first 1\nmain;second 2\n"


@pytest.mark.parametrize("worker_count", [1, 3])
def test_map_in_threads_after_last_item_releases_workers(worker_count):
    def double(item):
        return 2 * item

    reference = weakref.ref(double)
    gc.disable()
    try:
        assert list(map_in_threads(iter(range(9)), [double] * worker_count)) == list(
            range(0, 18, 2)
        )
        del double
        assert reference() is None
    finally:
        gc.enable()


def test_start_in_thread_returns_result_or_raises_error():
    assert start_in_thread(lambda: 6 * 7)() == 42
    with pytest.raises(ZeroDivisionError):
        start_in_thread(lambda: 1 / 0)()
