"""The comparison flags, and loading a comparison. prof-diff, prof2dot and prof-chart use them."""

import gc
import os
from argparse import SUPPRESS, Namespace
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from proftools.cli.console import Console
from proftools.cli.inputs import build_filters, print_other_events, read_inputs
from proftools.cli.parser import parse_percentage
from proftools.errors import OptionError, UsageError
from proftools.model.profile import ProfileData
from proftools.pipeline.load import pair_with_executables
lazy from proftools.analysis.diff.compare import compare_profiles
lazy from proftools.analysis.diff.result import Diff

SIDES = ("before", "after")
_COMPARISON_OPTIONS = ("normalize", "strip_hex", "exact_names", "confidence", "period", "paired")


def add_comparison_flags(group: Any, *strip_hex_aliases: str) -> None:
    """Add the flags that control how profiles are compared to the argument `group`."""
    for side in SIDES:
        group.add_argument(
            f"--{side}",
            nargs="+",
            action="extend",
            default=SUPPRESS,
            metavar="FILE",
            help=f"the runs {side} the change, one in each FILE",
        )
    group.add_argument(
        "--paired",
        action="store_true",
        default=SUPPRESS,
        help="compare the runs in pairs, because the two sides were recorded alternately",
    )
    group.add_argument(
        "--normalize",
        "--normalise",
        action="store_true",
        default=SUPPRESS,
        help="scale BEFORE to the total of AFTER",
    )
    group.add_argument(
        *strip_hex_aliases,
        "--strip-hex",
        action="store_true",
        default=SUPPRESS,
        help="replace hexadecimal numbers in names by 0x...",
    )
    group.add_argument(
        "--exact-names",
        action="store_true",
        default=SUPPRESS,
        help="do not match names that differ in clone suffixes, hashes or paths",
    )
    group.add_argument(
        "--confidence",
        type=parse_percentage,
        default=SUPPRESS,
        metavar="PERCENT",
        help="the confidence level of the significance tests (default: 95)",
    )
    group.add_argument(
        "--period",
        type=float,
        default=SUPPRESS,
        metavar="WEIGHT",
        help="the weight of one sample, for inputs that do not count their samples",
    )


def _get_comparison_keywords(args: Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(args).items() if name in _COMPARISON_OPTIONS}


def reject_comparison_flags(args: Namespace, requirement: str) -> None:
    """Raise OptionError if a comparison flag is set without `requirement`."""
    if names := vars(args).keys() & {*SIDES, *_COMPARISON_OPTIONS}:
        raise OptionError(min(names), f"requires {requirement}")


def load_comparison(args: Namespace, console: Console, *, use_base_names: bool = False) -> Diff:
    """Read and compare the two profiles or the two sets of runs of `args`, and print the notes.

    `use_base_names` omits the directories from the names of the profiles.
    """
    filters, keywords = build_filters(args), _get_comparison_keywords(args)
    paths, before_count = _list_input_paths(args, console)
    profiles = _read_runs(Namespace(**vars(args) | {"files": paths}), console)
    if use_base_names:
        profiles = (replace(run, source=os.path.basename(run.source)) for run in profiles)
    diff = compare_profiles(islice(profiles, before_count), profiles, filters=filters, **keywords)
    console.print_notes(diff.notes)
    return diff


def _list_input_paths(args: Namespace, console: Console) -> tuple[list[str], int]:
    """Return the paths of both sides, and the number of profiles on the first."""
    given_sides = [side for side in SIDES if side in args]
    if not given_sides:
        profile_count = len(pair_with_executables(args.files, args.binary))
        if profile_count != 2:
            raise UsageError(
                f"expected two profiles, BEFORE and AFTER, got {profile_count}; use --before and "
                f"--after for several runs, or see {console.command} --help"
            )
        return args.files, 1
    if len(given_sides) == 1:
        raise OptionError(given_sides[0], "requires the other side; give --before and --after")
    if args.files:
        raise UsageError(f"{args.files[0]} is on neither side; list it after --before or --after")
    paths: list[str] = []
    counts = []
    for side in SIDES:
        pairs = pair_with_executables(getattr(args, side), None)
        _reject_repeated_runs(side, [str(profile) for profile, _ in pairs])
        # Each executable is repeated before its profile, so that it stays on its own side.
        paths += [str(path) for profile, binary in pairs for path in (binary, profile) if path]
        counts.append(len(pairs))
    return paths, counts[0]


def _reject_repeated_runs(side: str, paths: list[str]) -> None:
    """Raise OptionError if `paths` has a file twice, which would understate the variation."""
    real_paths = set()
    for path in paths:
        if (real_path := os.path.realpath(path)) in real_paths:
            raise OptionError(side, f"has {path} twice; list each run once")
        real_paths.add(real_path)


def _read_runs(args: Namespace, console: Console) -> Iterator[ProfileData]:
    """Yield the profiles of `args.files`, and then name the other events of the last one."""
    for profile in read_inputs(args, console):
        if len(args.files) > 2:
            # A reader can leave its symbol tables in reference cycles, which add up over many runs.
            gc.collect(0)
        yield profile
    print_other_events(profile, args, console)
