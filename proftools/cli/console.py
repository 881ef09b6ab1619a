"""Messages, notes and progress bars, which all go to standard error."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

lazy from tqdm import tqdm

from proftools.model.names import escape_control_characters

_PROGRESS_DELAY_SECONDS = 1.0


class Console:
    """The standard error of the command called `command`."""

    def __init__(self, command: str) -> None:
        self.command = command
        self.quiet = False

    def print_message(self, message: str) -> None:
        """Print `message` as one line, with its control characters escaped."""
        if sys.stderr is None:
            return
        try:
            print(f"{self.command}: {escape_control_characters(message)}", file=sys.stderr)
        except OSError:
            # A failing standard error must change neither the output nor the exit status, which
            # becomes 120 if the interpreter cannot flush `sys.stderr` at exit.
            sys.stderr = open(os.devnull, "w")  # noqa: SIM115

    def print_notes(self, notes: Iterable[str]) -> None:
        """Print each of `notes`, unless the console is quiet."""
        if not self.quiet:
            for note in notes:
                self.print_message(f"note: {note}")

    @contextmanager
    def show_progress(
        self, name: str, unit: str = "B"
    ) -> Iterator[Callable[[int, int | None], None]]:
        """Provide a progress callback for `name`. On a terminal, a bar appears after a delay."""
        start_time = time.monotonic() + _PROGRESS_DELAY_SECONDS
        is_enabled = not self.quiet and sys.stderr is not None and sys.stderr.isatty()
        bar: Any = None

        def report_progress(completed: int, total: int | None) -> None:
            nonlocal bar
            if bar is not None:
                bar.total = total
                bar.update(completed - bar.n)
            elif is_enabled and time.monotonic() > start_time:
                bar = tqdm(
                    desc=escape_control_characters(name),
                    total=total,
                    leave=False,
                    initial=completed,
                    unit=unit,
                    unit_scale=unit == "B",
                )
                cleanup.enter_context(bar)

        with ExitStack() as cleanup:
            yield report_progress
