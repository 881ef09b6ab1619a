"""prof-fold: write folded stacks."""

from argparse import Namespace

from proftools.analysis.filters import Filters
from proftools.cli.console import Console
from proftools.cli.inputs import add_input_flags, build_filters, build_read_options, load_inputs
from proftools.cli.outputs import (
    add_output_flags,
    build_thresholds,
    choose_format,
    emit_output,
    reject_options,
)
from proftools.cli.parser import Parser
from proftools.errors import UsageError
from proftools.pipeline.save import OutputSpec
from proftools.writers.options import FoldedOptions
lazy from proftools.analysis.filters.grouping import require_lines

_ANNOTATION_FLAGS = (
    ("pid", "append the process id to the thread name"),
    ("tid", "append the process id and the thread id to the thread name"),
    ("kernel", "append _[k] to kernel frames"),
    ("jit", "append _[j] to JIT frames"),
    ("all", "the same as --kernel --jit"),
)


def build_parser() -> Parser:
    """Return the parser of prof-fold's arguments."""
    parser = Parser(
        "prof-fold",
        "Print a profile as folded stacks. The flags are those of stackcollapse-perf.pl.",
        """
        perf script | prof-fold | flamegraph > flame.svg
        prof-fold --all --tid perf.data -o app.folded
        """,
    )
    add = parser.add_argument_group("annotations").add_argument
    for name, help_text in _ANNOTATION_FLAGS:
        add(f"--{name}", action="store_true", help=help_text)
    add(
        "--addrs",
        dest="addresses",
        action="store_true",
        help="append the address to frames without a symbol",
    )
    add("--context", action="store_true", help="with --inline, append the source file and line")
    add(
        "--srcline",
        action="store_true",
        help="append the source file and line (perf text needs perf script -F +srcline)",
    )
    parser.enable_perl_syntax()
    add_output_flags(parser, "the output file; the suffix of another format selects that format")
    add_input_flags(parser)
    return parser


def run_command(args: Namespace, console: Console) -> int:
    """Write the folded stacks of the inputs."""
    output_format = choose_format(args, "folded")
    if args.context and not args.inline:
        raise UsageError("--context requires --inline; add it, or use --srcline")
    uses_lines = args.srcline or args.context
    options = None
    if output_format.name == "folded":
        options = FoldedOptions(
            pid=args.pid,
            tid=args.tid,
            kernel=args.kernel or args.all,
            jit=args.jit or args.all,
            addresses=args.addresses,
            lines=uses_lines,
        )
    else:
        reject_options({name for name, _ in _ANNOTATION_FLAGS if vars(args)[name]}, output_format)
    read_options = build_read_options(args)._replace(
        times=output_format.uses_times,
        lines=uses_lines,
        addresses=args.addresses,
        modules=output_format.name != "folded" or uses_lines or build_filters(args) != Filters(),
    )
    profile = load_inputs(args, console, read_options)
    if args.srcline:
        require_lines(profile, "--srcline")
    spec = OutputSpec(format=output_format, options=options, thresholds=build_thresholds(args))
    emit_output(profile, spec, args, console)
    return 0
