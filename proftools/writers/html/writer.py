"""The HTML pages: one file each, with the data, the styles and the script that explores it."""

import base64
import hashlib
from string import Template
from typing import BinaryIO

from proftools.graph.thresholds import Thresholds
from proftools.model.profile import ProfileData
from proftools.writers.common.payload import JsonObject, encode_payload
from proftools.writers.common.scripts import bundle_modules
from proftools.writers.common.text import escape_markup, read_asset
from proftools.writers.html.embedded_code import EmbeddedCode
from proftools.writers.html.privacy import strip_directories
from proftools.writers.options import ComparisonReportOptions, ReportOptions
lazy from proftools.writers.html.comparison_data import ComparisonViews, build_comparison_data
lazy from proftools.writers.html.report_data import build_report_data


def write_report(
    profile: ProfileData,
    code: EmbeddedCode,
    out: BinaryIO,
    options: ReportOptions,
    thresholds: Thresholds,
) -> list[str]:
    """Write the report of `profile` to `out`, and return notes.

    `thresholds` apply to its call graphs.
    """
    data, notes = build_report_data(profile, code, thresholds)
    title = options.title or strip_directories(profile.source) or "Profile"
    out.write(_render_page(title, "html/assets/main.js", data))
    return notes


def write_comparison_report(
    views: ComparisonViews, out: BinaryIO, options: ComparisonReportOptions
) -> list[str]:
    """Write the verdict, table, flame graph and call graph of `views` to `out`. Return notes."""
    data = build_comparison_data(views)
    sources = (views.diff.before.source, views.diff.after.source)
    title = options.title or " → ".join(map(strip_directories, sources))
    out.write(_render_page(title, "html/assets/comparison_main.js", data))
    if error := data["comparison"]["graph"].get("error"):
        return [f"the report has no call graph: {error}"]
    return []


def _render_page(title: str, entry_path: str, data: JsonObject) -> bytes:
    """Return a page that runs the module at `entry_path` on `data`."""
    style, script = read_asset("html/assets/style.css"), bundle_modules(entry_path)
    # The browser then blocks every request, and every script other than this one.
    policy = (
        f"default-src 'none'; img-src data:; style-src {_format_hash_source(style)}; "
        f"script-src {_format_hash_source(script)}; base-uri 'none'; form-action 'none'"
    )
    page = Template(read_asset("html/assets/page.html")).substitute(
        encode_payload(data)._asdict(),
        title=escape_markup(title),
        policy=policy,
        style=style,
        script=script,
    )
    return page.encode()


def _format_hash_source(text: str) -> str:
    """Return the expression with which a content security policy permits the inline `text`."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
