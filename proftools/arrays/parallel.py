"""An ordered parallel map. numpy and file I/O release the GIL, so its threads run concurrently."""

import threading
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any

type _Outcome = SimpleQueue[tuple[Any, BaseException | None]]
"""A single-use queue for the result of one item, or for its exception."""


class _WorkQueue[Item, Result]:
    """A source of items for workers, and a queue of at most `capacity` outcomes in item order."""

    def __init__(self, items: Iterator[Item], capacity: int) -> None:
        self._items, self._items_lock = items, threading.Lock()
        self.outcomes: SimpleQueue[_Outcome] = SimpleQueue()
        self.capacity = threading.Semaphore(capacity)
        self.is_closed = False

    def process_next_item(self, worker: Callable[[Item], Result]) -> None:
        """Apply `worker` to the next item, and publish its result or exception."""
        outcome: _Outcome = SimpleQueue()
        try:
            with self._items_lock:
                self.outcomes.put(outcome)
                item = next(self._items)
            outcome.put((worker(item), None))
        except StopIteration:
            self.is_closed = True
            # The caught exception's traceback would keep `worker` alive in a reference cycle.
            outcome.put((None, StopIteration()))
        except Exception as error:
            self.is_closed = True
            outcome.put((None, error))

    def run_worker(self, worker: Callable[[Item], Result]) -> None:
        """Apply `worker` to items until the queue is closed."""
        while self.capacity.acquire() and not self.is_closed:
            self.process_next_item(worker)


def map_in_threads[Item, Result](
    items: Iterator[Item], workers: Sequence[Callable[[Item], Result]]
) -> Iterator[Result]:
    """Yield the result for each of `items` in order, computed by any idle one of `workers`.

    With several workers, the first runs in the caller's thread whenever that thread would block.
    An exception is raised after the results that precede it.
    """
    inline_worker = workers[0] if len(workers) > 1 else None
    queue: _WorkQueue[Item, Result] = _WorkQueue(items, capacity=2 * len(workers) - 1)
    threads = [
        threading.Thread(target=queue.run_worker, args=(worker,), daemon=True)
        for worker in (workers[1:] if inline_worker else workers)
    ]
    for thread in threads:
        thread.start()
    try:
        while True:
            outcome = queue.outcomes.get()
            while (
                inline_worker
                and outcome.empty()
                and not queue.is_closed
                and queue.capacity.acquire(blocking=False)
            ):
                queue.process_next_item(inline_worker)
            result, error = outcome.get()
            if isinstance(error, StopIteration):
                break
            if error:
                raise error
            queue.capacity.release()
            yield result
    finally:
        queue.is_closed = True
        queue.capacity.release(len(workers))
    # After the last item the threads are idle, and they release their workers when they exit.
    for thread in threads:
        thread.join()


def start_in_thread[Result](function: Callable[[], Result]) -> Callable[[], Result]:
    """Start `function` in a background thread, and return a function that waits for its result."""
    outcome: _Outcome = SimpleQueue()

    def publish_result() -> None:
        try:
            outcome.put((function(), None))
        except Exception as error:
            outcome.put((None, error))

    def wait_for_result() -> Result:
        result: Result
        result, error = outcome.get()
        if error:
            raise error
        return result

    threading.Thread(target=publish_result, daemon=True).start()
    return wait_for_result


def prefetch_items[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yield `items`, advancing the iterator in a background thread."""
    return map_in_threads(items, [lambda item: item])
