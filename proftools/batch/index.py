"""The two files that describe a batch: index.html for people, and manifest.json for scripts."""

import json
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any
from urllib.parse import quote

from proftools import __version__
from proftools.batch.outcomes import BatchSummary, Outcome
from proftools.model.units import format_count, format_weight
from proftools.writers.common.text import escape_markup

INDEX_NAME = "index.html"
MANIFEST_NAME = "manifest.json"


def render_manifest(summary: BatchSummary) -> Iterator[str]:
    """Yield the JSON text of the manifest, with one input on each line."""
    header = {"version": 1, "proftools": __version__, "counts": summary.counts}
    yield json.dumps(header).removesuffix("}") + ', "inputs": ['
    for index, outcome in enumerate(summary.outcomes):
        separator = ",\n" if index else "\n"
        yield separator + json.dumps(_build_manifest_entry(outcome))
    yield "\n]}\n"


def _build_manifest_entry(outcome: Outcome) -> dict[str, Any]:
    """Return the manifest entry of `outcome`. Its keys are a stored format."""
    entry: dict[str, Any] = {
        "input": outcome.input,
        "status": outcome.status,
        "reason": outcome.reason,
        "outputs": outcome.outputs,
    }
    if profile := outcome.summary:
        entry |= {
            "format": profile.format,
            "event": profile.event,
            "unit": profile.unit,
            "total": profile.total,
            "notes": profile.notes,
        }
    return entry


def render_index(summary: BatchSummary) -> Iterator[str]:
    """Yield the HTML text of the index, which links to every output."""
    style = files(__package__).joinpath("index.css").read_text("utf-8")
    yield (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<title>Profiles</title>\n<link rel="icon" href="data:,">\n<style>\n{style}</style>\n'
        f"<h1>Profiles</h1>\n<p>{_format_counts(summary)} · "
        f'<a href="{MANIFEST_NAME}">{MANIFEST_NAME}</a></p>\n'
    )
    if summary.failures:
        yield "<h2>Failed</h2>\n"
        yield from _render_reasons(summary.failures, "failed")
    if converted := [outcome for outcome in summary.outcomes if outcome.outputs]:
        yield '<table>\n<tr><th>Input<th>Format<th class="number">Total<th>Open\n'
        yield from map(_render_row, converted)
        yield "</table>\n"
    for status in ("merged", "skipped", "unsupported"):
        if outcomes := summary.select_outcomes(status):
            yield f"<details><summary>{format_count(len(outcomes), 'file')} {status}</summary>\n"
            yield from _render_reasons(outcomes, "")
            yield "</details>\n"
    yield "</html>\n"


def _format_counts(summary: BatchSummary) -> str:
    """Count unchanged inputs as converted, so that a run with nothing to do keeps the text."""
    text = f"{len(summary.select_outcomes('converted', 'unchanged')):,} converted"
    if summary.failures:
        text += f", {len(summary.failures):,} failed"
    return text


def _render_reasons(outcomes: Sequence[Outcome], css_class: str) -> Iterator[str]:
    yield f'<ul class="{css_class}">\n'
    yield from (f"<li>{escape_markup(outcome.reason or outcome.input)}\n" for outcome in outcomes)
    yield "</ul>\n"


def _render_row(outcome: Outcome) -> str:
    profile = outcome.summary
    assert profile
    # The prefix ./ keeps a name from being read as a URL scheme.
    links = " ".join(
        f'<a href="./{quote(path)}">{name}</a>' for name, path in outcome.outputs.items()
    )
    notes = ""
    if profile.notes:
        items = "".join(f"<li>{escape_markup(note)}" for note in profile.notes)
        label = format_count(len(profile.notes), "note")
        notes = f"<details><summary>{label}</summary><ul>{items}</ul></details>"
    failure = ""
    if outcome.status == "failed":
        # The reason repeats the name of the input, which the row already shows.
        reason = (outcome.reason or "").removeprefix(f"{outcome.input}: ")
        failure = f'<p class="partial"><b>Partly failed:</b> {escape_markup(reason)}</p>'
    total = escape_markup(format_weight(profile.total, profile.unit))
    return (
        f"<tr><td><span>{escape_markup(outcome.input)}</span>{failure}{notes}"
        f"<td>{escape_markup(profile.format)}"
        f'<td class="number" title="{escape_markup(profile.event)}">{total}<td>{links}\n'
    )
