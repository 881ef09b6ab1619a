"""proftools completion: print a shell completion script."""

from argparse import ArgumentParser, Namespace

import shtab

from proftools.cli.console import Console
from proftools.cli.outputs import open_text_output
from proftools.cli.parser import Parser
from proftools.cli.registry import COMMANDS, Command
from proftools.readers.registry import list_input_formats
from proftools.writers.registry import list_output_formats

_COMPLETER_BY_METAVAR = frozendict(FILE=shtab.FILE, DIR=shtab.DIRECTORY)
# The commands validate these values themselves, to give advice, so their parsers list no choices.
_CHOICES_BY_DEST = frozendict(format=list_input_formats(), to=list_output_formats())


def build_parser() -> Parser:
    """Return the parser of the arguments of `proftools completion`."""
    parser = Parser(
        "proftools completion",
        "Print a script that completes the options of every command.",
        """
        eval "$(proftools completion bash)"
        eval "$(proftools completion zsh)"
        proftools completion fish | source
        """,
    )
    parser.usage = "proftools completion SHELL"
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))
    parser.set_defaults(output=None)
    return parser


def run_command(args: Namespace, console: Console) -> int:
    """Print the completion script of every command for `args.shell`."""
    main_parser = ArgumentParser("proftools")
    subparsers = main_parser.add_subparsers()
    parsers = []
    for subcommand, command in COMMANDS.items():
        parser = _build_completable_parser(command)
        subparsers.add_parser(subcommand, parents=[parser], add_help=False, help=command.summary)
        parsers.append(parser)
    subparsers.add_parser(
        "completion", parents=[build_parser()], add_help=False, help="print a completion script"
    )
    with open_text_output(args) as out:
        for parser in (*parsers, main_parser):
            out.write(_generate_script(parser, args.shell).encode() + b"\n")
    return 0


def _build_completable_parser(command: Command) -> ArgumentParser:
    """Return the parser of `command`, with the choices and completers that shtab reads."""
    parser = command.get_module().build_parser()
    for action in parser._actions:
        if action.dest in _CHOICES_BY_DEST and not action.choices:
            action.choices = _CHOICES_BY_DEST[action.dest]
        elif not action.option_strings or action.metavar in _COMPLETER_BY_METAVAR:
            completer = _COMPLETER_BY_METAVAR.get(str(action.metavar), shtab.FILE)
            action.complete = completer  # type: ignore[attr-defined]
    return parser


def _generate_script(parser: ArgumentParser, shell: str) -> str:
    # shtab marks any number of files with `(*)`, which zsh reads as one file. zsh expects `*`.
    script = shtab.complete(parser, shell).replace('"(*)::', '"*:')
    return script.replace("one_or_more='(*)'", "one_or_more='*:'")
