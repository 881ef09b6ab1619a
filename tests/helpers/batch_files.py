"""Input files and archives for batch tests, and inspection of the output directory."""

import io
import tarfile
import zipfile
from pathlib import Path

from proftools import batch
from tests.helpers.commands import (
    DATA,
)

STACKS = b"main;parse 3\nmain;render 1\n"
SYSCAP = (DATA / "syscap" / "3.46-demo.syscap").read_bytes()


def write_files(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)


def build_tar(files, mode="w"):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=mode) as archive:
        for name, content in files.items():
            header = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                header.type, header.linkname, content = *content, b""
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return data.getvalue()


def build_zip(files, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def list_outputs(directory="site"):
    paths = (path.relative_to(directory) for path in Path(directory).rglob("*") if path.is_file())
    metadata_names = {".proftools", "index.html", "manifest.json"}
    return sorted(str(path) for path in paths if path.parts[0] not in metadata_names)


def convert_to_site(inputs, to="folded", **options):
    return batch.convert(inputs, "site", to, **{"jobs": 1, **options})


def get_statuses(summary):
    return {outcome.input: outcome.status for outcome in summary.outcomes}
