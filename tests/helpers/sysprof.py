"""A fixture that reads captures with Sysprof's own library."""

import subprocess

import pytest

from tests.helpers.commands import DATA, require_programs, skip_or_fail, write_to_bytes


@pytest.fixture(scope="module")
def sysprof(tmp_path_factory):
    """Return a function that writes a profile as a capture and lists its records with Sysprof."""
    directory = tmp_path_factory.mktemp("sysprof")
    argv = [require_programs("pkg-config", "gcc"), "--cflags", "--libs", "sysprof-4"]
    pkg_config = subprocess.run(argv, capture_output=True, text=True)
    if pkg_config.returncode:
        skip_or_fail("libsysprof-4-dev is not installed")
    source, executable = DATA / "syscap" / "src" / "list-capture.c", directory / "list-capture"
    subprocess.run(["gcc", source, "-o", executable, *pkg_config.stdout.split()], check=True)

    def list_records(profile):
        (directory / "capture").write_bytes(write_to_bytes(profile, "syscap"))
        text = subprocess.check_output([executable, directory / "capture"], encoding="utf-8")
        return [line.split("\t") for line in text.splitlines()]

    return list_records
