"""The confidence intervals and the individual runs in the diff chart."""

from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.lines import Line2D

from proftools.analysis.diff.change import Change
from proftools.analysis.diff.result import Diff
from proftools.writers.chart.canvas import ChartCanvas
from proftools.writers.chart.theme import Theme

_RUN_OFFSET = 0.2
"""The vertical distance of the runs from the center of their row, in rows."""
_MARKER_SIZE = 3.2


def _create_run_line(
    positions: Sequence[float], rows: Sequence[float], theme: Theme, side: str
) -> Line2D:
    return Line2D(
        positions,
        rows,
        linestyle="none",
        marker="o",
        markersize=_MARKER_SIZE,
        markeredgewidth=0.6,
        markeredgecolor=theme.foreground,
        markerfacecolor=theme.background if side == "before" else theme.foreground,
        alpha=0.75,
        label=f"run {side}",
        zorder=3,
    )


def build_uncertainty_legend(diff: Diff, theme: Theme) -> list[tuple[str, Artist]]:
    """Return the legend entries for what `draw_uncertainty` draws."""
    entries: list[tuple[str, Artist]] = []
    if diff.method in ("runs", "sampling"):
        line = Line2D([], [], color=theme.foreground, linewidth=1)
        entries.append((f"{diff.confidence:g}% interval", line))
    if diff.method == "runs":
        for side in ("before", "after"):
            entries.append((f"run {side}", _create_run_line([], [], theme, side)))
    return entries


def draw_uncertainty(
    canvas: ChartCanvas, diff: Diff, changes: Sequence[Change], factor: float
) -> list[float]:
    """Draw the interval of each of `changes`, and each included run relative to the mean before.

    `factor` converts costs to axis units. Return the horizontal positions that must be visible.
    """
    visible_positions = []
    for row, change in enumerate(changes):
        if change.margin and change.interval:
            bounds = [bound * factor for bound in change.interval]
            canvas.ax.add_line(
                Line2D(bounds, [row, row], color=canvas.theme.foreground, linewidth=1, marker="|")
            )
            visible_positions += bounds
    if diff.method != "runs":
        return visible_positions
    for side, runs, offset, cost_rows in (
        ("before", diff.before_runs, -_RUN_OFFSET, [change.before_runs for change in changes]),
        ("after", diff.after_runs, _RUN_OFFSET, [change.after_runs for change in changes]),
    ):
        positions, rows = [], []
        for row, (change, costs) in enumerate(zip(changes, cost_rows, strict=True)):
            for run, cost in zip(runs, costs, strict=True):
                if not run.is_excluded:
                    positions.append((cost - change.before) * factor)
                    rows.append(row + offset)
        canvas.ax.add_line(_create_run_line(positions, rows, canvas.theme, side))
        visible_positions += positions
    return visible_positions
