"""Estimation and pruning, which turn a profile or a comparison into the input of a writer."""

from dataclasses import replace
from functools import partial
from typing import Any

from proftools.graph.costs import (
    compute_costs,
    fall_back_to_call_counts,
    use_call_counts_as_costs,
    use_sample_counts_as_costs,
)
from proftools.graph.thresholds import Thresholds
from proftools.model.frames import get_function_key
from proftools.model.profile import ProfileData
from proftools.writers.registry import WriterInput
lazy from proftools.analysis.diff.compare import compare_profiles
lazy from proftools.analysis.diff.graph import build_diff_graph
lazy from proftools.analysis.diff.overlay import round_baseline
lazy from proftools.analysis.diff.result import Diff
lazy from proftools.analysis.inlining import remove_inlined_frames
lazy from proftools.graph.call_graph import CallGraph, build_call_graph
lazy from proftools.graph.pruning import prune_stacks
lazy from proftools.graph.stack_estimation import estimate_stacks
lazy from proftools.pipeline.report_code import collect_report_code
lazy from proftools.writers.common.redaction import redact_text
lazy from proftools.writers.dot.style import DotStyle
lazy from proftools.writers.flamegraph.layout import ROOT
lazy from proftools.writers.flamegraph.style import FlameStyle, MultiRunFlameStyle
lazy from proftools.writers.html.comparison_data import ComparisonViews
lazy from proftools.writers.options import FoldedOptions


def prepare_profile(
    profile: ProfileData, writer_input: WriterInput, thresholds: Thresholds, options: Any
) -> object:
    """Return `profile` in the form `writer_input`. `options` are those of the writer."""
    if profile.has_optional_inlining and writer_input is not WriterInput.REPORT:
        profile = remove_inlined_frames(profile)
    match writer_input:
        case WriterInput.REPORT:
            return profile, collect_report_code(profile, options)
        case WriterInput.UNCHANGED:
            return profile
        case WriterInput.PRUNED:
            return _prune_if_requested(profile, thresholds)
        case WriterInput.STACKS:
            return _prune_if_requested(_ensure_stacks(profile), thresholds)
        case WriterInput.PRUNED_AND_STACKS:
            pruned = _prune_if_requested(profile, thresholds)
            return pruned, _ensure_stacks(pruned)
        case WriterInput.CALL_GRAPH:
            graph = build_call_graph(profile, thresholds)
            if isinstance(options, DotStyle) and options.show_samples:
                _add_sample_counts(graph, profile)
            return graph
        case WriterInput.CHART_DATA:
            if thresholds.edge and profile.has_stacks:
                return prune_stacks(profile, Thresholds(edge=thresholds.edge))
            return profile


def _ensure_stacks(profile: ProfileData) -> ProfileData:
    """Return `profile`, with estimated stacks if it has only arcs."""
    if profile.has_stacks:
        return profile
    return estimate_stacks(fall_back_to_call_counts(profile))


def _prune_if_requested(profile: ProfileData, thresholds: Thresholds) -> ProfileData:
    if any(thresholds):
        return prune_stacks(estimate_stacks(profile), thresholds)
    return profile


def _add_sample_counts(graph: CallGraph, profile: ProfileData) -> None:
    """Set the attribute `samples` of each node, if `profile` counts its samples."""
    if counted_profile := use_sample_counts_as_costs(profile):
        costs = compute_costs(counted_profile)
        keys = map(get_function_key, costs.functions)
        count_by_function = dict(zip(keys, costs.self_costs, strict=True))
        for node in graph.nodes.values():
            node["samples"] = count_by_function.get(get_function_key(node["frame"]), 0)


def prepare_comparison(
    diff: Diff, writer_input: WriterInput, thresholds: Thresholds, options: Any
) -> tuple[object, Any]:
    """Return `diff` in the form `writer_input`, and `options` with the defaults that it implies."""
    if writer_input is WriterInput.UNCHANGED:
        return diff, options
    if not diff.larger_total:
        before, after = map(use_call_counts_as_costs, (diff.before, diff.after))
        diff = compare_profiles(before, after, confidence=diff.confidence)
    if writer_input is WriterInput.CHART_DATA:
        return diff, options
    if writer_input is WriterInput.REPORT:
        style = _apply_comparison_defaults(FlameStyle(), diff)
        build_graph = partial(build_diff_graph, diff, thresholds)
        return ComparisonViews(diff, diff.build_overlay(), style, build_graph), options
    if writer_input is WriterInput.CALL_GRAPH:
        return build_diff_graph(diff, thresholds), options
    overlay = prune_stacks(diff.build_overlay(), thresholds)
    if isinstance(options, FoldedOptions):
        # Normalization makes the baseline fractional, which other tools do not read.
        if diff.normalized and overlay.samples.weight.dtype.kind != "f":
            overlay = round_baseline(overlay)
        return overlay, options
    return overlay, _apply_comparison_defaults(options, diff)


def _apply_comparison_defaults(style: FlameStyle, diff: Diff) -> FlameStyle:
    if style.confidence is None:
        style = replace(style, confidence=diff.confidence)
    if diff.method == "runs":
        names = {row.frame.name for row in diff.functions if row.total_change.is_significant}
        if diff.total_change.is_significant:
            names.add(ROOT.name)
        names |= set(map(redact_text, names))
        style = MultiRunFlameStyle(**vars(style), significant_names=frozenset(names))
    if style.title is None and diff.normalized:
        style = replace(style, title="Differential Flame Graph (normalized)")
    return style
