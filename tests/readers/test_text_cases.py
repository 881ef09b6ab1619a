"""The bundled text cases, clean and as users save them."""

import bz2
import codecs
import gzip
import lzma
from compression import zstd

import pytest

from proftools.readers.common import chunks
from tests.helpers.commands import DATA, check_case, get_folded_stacks, read_from_bytes

CASES = sorted((DATA / "text").glob("*.expected.json"))
INPUTS = [
    path
    for path in sorted((DATA / "text").iterdir())
    if path.suffix in (".txt", ".folded")
    and not path.name.startswith(("gprof_powershell", "utf8_mark", "dso_path_not_utf8"))
]
SAVED_VARIANTS = {
    "crlf": lambda data: data.replace(b"\r", b"").replace(b"\n", b"\r\n"),
    "byte-order mark": lambda data: codecs.BOM_UTF8 + data,
    "cr": lambda data: data.replace(b"\r", b"").replace(b"\n", b"\r"),
    "utf-16": lambda data: data.decode().encode("utf-16"),
    "utf-16-be": lambda data: codecs.BOM_UTF16_BE + data.decode().encode("utf-16-be"),
    "text above": lambda data: b"Here is the profile\n$ ./run.sh | tee out\n\n" + data,
    "dated title": lambda data: b"Profile of 2 March 2024\n\n" + data,
    "blank lines around": lambda data: b"\n\n" + data + b"\n\n\n",
    "double spaced": lambda data: data.replace(b"\n", b"\n\n"),
    "trimmed end": bytes.rstrip,
    "trailing spaces": lambda data: data.replace(b"\r", b"").replace(b"\n", b"  \n"),
    "no trailing spaces": lambda data: b"\n".join(map(bytes.rstrip, data.split(b"\n"))),
    "tabs as spaces": lambda data: data.expandtabs(8),
    "gzip": gzip.compress,
    "xz": lzma.compress,
    "bzip2": bz2.compress,
    "zstd": lambda data: zstd.compress(data),
    "gzip of utf-16": lambda data: gzip.compress(data.decode().encode("utf-16")),
}


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.name)
def test_fixture_matches_expected_json(path):
    check_case(path)


@pytest.mark.parametrize("variant", SAVED_VARIANTS)
def test_read_saved_variant_matches_clean_file(variant):
    differing = [
        path.name
        for path in INPUTS
        if get_folded_stacks(read_from_bytes(SAVED_VARIANTS[variant](path.read_bytes())))
        != get_folded_stacks(read_from_bytes(path.read_bytes()))
    ]
    assert differing == []


@pytest.mark.parametrize("size", [64, 333])
def test_read_any_chunk_size_gives_same_stacks(size, monkeypatch):
    expected = [get_folded_stacks(read_from_bytes(path.read_bytes())) for path in INPUTS]
    monkeypatch.setattr(chunks, "CHUNK_BYTES", size)
    monkeypatch.setattr("proftools.readers.perf_script.samples._BATCH_LINES", size // 10)
    assert [get_folded_stacks(read_from_bytes(path.read_bytes())) for path in INPUTS] == expected
