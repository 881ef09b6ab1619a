"""The build ids of a recording's binaries, as one entry of `ProfileData.metadata`."""

from collections.abc import Mapping

BUILD_IDS_KEY = "build_ids"
"""The value has one line per binary: its build id in hexadecimal, a space and its path."""


def encode_build_ids(build_id_by_path: Mapping[str, str]) -> dict[str, str]:
    """Return the metadata that stores `build_id_by_path`."""
    lines = [f"{build_id} {path}" for path, build_id in sorted(build_id_by_path.items())]
    return {BUILD_IDS_KEY: "\n".join(lines)} if lines else {}


def find_build_id(metadata: Mapping[str, str], path: str) -> str | None:
    """Return the build id that `metadata` stores for the binary at `path`, if there is one."""
    for line in metadata.get(BUILD_IDS_KEY, "").split("\n"):
        build_id, _, recorded_path = line.partition(" ")
        if recorded_path == path:
            return build_id
    return None
