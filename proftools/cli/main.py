"""The entry points of the commands, and the boundary at which errors become messages."""

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import NoReturn

from proftools import __version__
from proftools.cli.console import Console
from proftools.cli.registry import COMMANDS, CommandModule
from proftools.cli.termination import exit_by_signal, raise_on_termination
from proftools.errors import OptionError, ProftoolsError, UsageError
lazy from proftools.cli.commands import completion

_FAILURE_STATUS = 1
_USAGE_STATUS = 2


def run_command(subcommand: str, argv: Sequence[str]) -> int:
    """Run `proftools SUBCOMMAND` with the arguments `argv`, and return its exit status."""
    module: CommandModule
    if subcommand == "completion":
        console, module = Console("proftools"), completion
    else:
        command = COMMANDS[subcommand]
        console, module = Console(command.name), command.get_module()
    parser = module.build_parser()
    try:
        args = parser.parse_arguments(argv)
        console.quiet = args.quiet
        return module.run_command(args, console)
    except OptionError as error:
        console.print_message(f"{parser.find_flag(error.option)} {error.problem}")
        return _USAGE_STATUS
    except ProftoolsError as error:
        console.print_message(str(error))
        return _USAGE_STATUS if isinstance(error, UsageError) else _FAILURE_STATUS
    except MemoryError:
        console.print_message("out of memory; profile a shorter run, or use a machine with more")
        return _FAILURE_STATUS
    except BrokenPipeError:
        return 0


def _configure_runtime() -> None:
    """Tune the interpreter and the allocator for a short process that handles large arrays."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Profiles allocate many objects and few reference cycles, so collections rarely free any.
    gc.set_threshold(500_000, 50, 100)
    # Reader threads need the GIL only briefly between numpy calls, and should not wait for it.
    sys.setswitchinterval(0.0005)
    # Freeing a large block raises glibc's mmap threshold, so that it reuses pages up to this size.
    bytes(16 << 20)


def _run_and_exit(subcommand: str, argv: Sequence[str] | None = None) -> NoReturn:
    _configure_runtime()
    try:
        # The recorder handles these signals itself, to forward them to the program.
        with nullcontext() if subcommand == "record" else raise_on_termination():
            status = run_command(subcommand, sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt as interrupt:
        exit_by_signal(interrupt)
    gc.freeze()
    sys.exit(status)


def main() -> NoReturn:
    """Run the `proftools` command, whose first argument selects a subcommand."""
    subcommand = sys.argv[1] if len(sys.argv) > 1 else ""
    if subcommand in COMMANDS or subcommand == "completion":
        _run_and_exit(subcommand, sys.argv[2:])
    if subcommand == "--version":
        print(f"proftools {__version__}")
        sys.exit(0)
    is_help_request = subcommand in ("-h", "--help")
    rows = (f"  {key:8} {command.name:13} {command.summary}" for key, command in COMMANDS.items())
    print(
        "usage: proftools COMMAND [options] [FILE...]\n\ncommands, and their standalone names:",
        *rows,
        "\nexamples:\n  proftools top perf.data\n  proftools flame --help",
        '  eval "$(proftools completion bash)"',
        sep="\n",
        file=sys.stdout if is_help_request else sys.stderr,
    )
    sys.exit(0 if is_help_request else _USAGE_STATUS)


prof2dot = partial(_run_and_exit, "dot")
prof_fold = partial(_run_and_exit, "fold")
flamegraph = partial(_run_and_exit, "flame")
prof_top = partial(_run_and_exit, "top")
prof_diff = partial(_run_and_exit, "diff")
prof_chart = partial(_run_and_exit, "chart")
prof_convert = partial(_run_and_exit, "convert")
prof_record = partial(_run_and_exit, "record")
