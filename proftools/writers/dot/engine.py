"""Running Graphviz's `dot` layout engine in a subprocess."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

from proftools import limits
from proftools.errors import OutputError
from proftools.writers.common.text import escape_markup

SMALLER_GRAPH_ADVICE = "raise -n and -e, or narrow the profile with --focus"
# pygraphviz's engine also runs in a subprocess, so that the timeout can kill it.
_BUNDLED_ENGINE_SCRIPT = (
    "import sys, pygraphviz; "
    "graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode()); "
    "sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog='dot'))"
)
# Many builds ignore SOURCE_DATE_EPOCH. The replacement has the same length as the date, since a
# PDF contains byte offsets.
_PDF_CREATION_DATE = re.compile(rb"(?<=/CreationDate \(D:)\d{14}")
_PDF_EPOCH = b"19700101000000"


def find_dot_executable() -> str | None:
    """Return the path of `dot`, or None if it is not on PATH."""
    return shutil.which("dot")


@contextmanager
def start_engine(image_format: str, stderr: int) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process that converts DOT on its stdin to `image_format`, and kill it on exit.

    The process is `dot` if that is on PATH, and otherwise the engine bundled with pygraphviz.
    `stderr` is passed to `subprocess.Popen`.
    """
    # Some builds of Graphviz write this time into a PDF instead of the current time.
    environment = {"SOURCE_DATE_EPOCH": "0", **os.environ}
    with ExitStack() as cleanup:
        if executable := find_dot_executable():
            command = [executable, f"-T{image_format}"]
        else:
            directory = cleanup.enter_context(tempfile.TemporaryDirectory())
            environment.setdefault("FONTCONFIG_FILE", _write_fontconfig_file(directory))
            command = [sys.executable, "-P", "-c", _BUNDLED_ENGINE_SCRIPT, image_format]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, env=environment
        )
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        yield process


def render_dot_source(source: str, image_format: str) -> bytes:
    """Lay out the DOT text `source` in a new process, and return the image in `image_format`."""
    timeout = limits.LAYOUT_TIMEOUT_SECONDS
    with start_engine(image_format, stderr=subprocess.PIPE) as process:
        try:
            image, stderr = process.communicate(source.encode(), timeout)
        except subprocess.TimeoutExpired:
            raise OutputError(
                f"the Graphviz layout timed out after {timeout} s; {SMALLER_GRAPH_ADVICE}"
            ) from None
    if process.returncode or not image:
        error_lines = stderr.decode(errors="replace").strip().splitlines() or ["no output"]
        raise OutputError(
            f"Graphviz failed ({error_lines[-1][:200]}); {SMALLER_GRAPH_ADVICE}, or write .dot"
        )
    if image.startswith(b"%PDF"):
        return _PDF_CREATION_DATE.sub(_PDF_EPOCH, image)
    return image


def _write_fontconfig_file(directory: str) -> str:
    """Write a file to `directory` that lists matplotlib's fonts, and return its path.

    The bundled engine needs them on machines that have no fonts installed.
    """
    spec = find_spec("matplotlib")
    package_directory = os.path.dirname(spec.origin) if spec and spec.origin else ""
    font_directory = os.path.join(package_directory, "mpl-data", "fonts", "ttf")
    path = os.path.join(directory, "fonts.conf")
    with open(path, "w", encoding="utf-8") as file:
        file.write(
            f"<fontconfig><dir>{escape_markup(font_directory)}</dir>"
            f"<cachedir>{escape_markup(directory)}</cachedir>"
            "<alias><family>Helvetica</family><prefer><family>DejaVu Sans</family></prefer></alias>"
            "</fontconfig>"
        )
    return path
