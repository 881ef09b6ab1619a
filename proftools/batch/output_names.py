"""Output paths, which mirror the inputs, stay inside the output directory and never collide."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import count

from proftools.writers.registry import OutputFormat

# File systems allow 255 bytes. The remainder is for a number and a suffix.
_MAX_NAME_BYTES = 200
_MAX_DIRECTORY_DEPTH = 32
_UNSAFE_PATTERN = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069/\\:?]|^\.+$|^$"


def get_output_suffix(output_format: OutputFormat) -> str:
    """Return the suffix of a batch output. That of an image names its format: `.flame.svg`."""
    suffix = output_format.suffixes[0]
    return f".{output_format.name}{suffix}" if output_format.is_image else suffix


class OutputNamer:
    """Assigns relative paths with forward slashes. Of two equal paths, the later gets `-2`."""

    def __init__(
        self, output_formats: Sequence[OutputFormat], reserved_paths: Iterable[str]
    ) -> None:
        self._suffix_by_format = {
            output_format.name: get_output_suffix(output_format) for output_format in output_formats
        }
        self._used_paths = set(map(_normalize_path, reserved_paths))
        self._directory_by_parts: dict[tuple[str, ...], str] = {}
        self._next_number_by_stem: dict[str, int] = {}

    def reserve_paths(self, input_parts: Sequence[str]) -> dict[str, str]:
        """Return the output path of each format for the input with the path `input_parts`."""
        parents = tuple(input_parts[:-1][:_MAX_DIRECTORY_DEPTH])
        directory = ""
        for depth, name in enumerate(parents, 1):
            if parents[:depth] not in self._directory_by_parts:
                path = self._reserve_stem(directory + _sanitize_name(name), [""])
                self._directory_by_parts[parents[:depth]] = path + "/"
            directory = self._directory_by_parts[parents[:depth]]
        suffixes = self._suffix_by_format
        stem = self._reserve_stem(directory + _sanitize_name(input_parts[-1]), suffixes.values())
        return {name: stem + suffix for name, suffix in suffixes.items()}

    def _reserve_stem(self, preferred_stem: str, suffixes: Iterable[str]) -> str:
        """Return `preferred_stem`, numbered if needed so that it is unused with all `suffixes`."""
        for number in count(self._next_number_by_stem.get(preferred_stem, 1)):
            stem = f"{preferred_stem}-{number}" if number > 1 else preferred_stem
            paths = [_normalize_path(stem + suffix) for suffix in suffixes]
            if self._used_paths.isdisjoint(paths):
                break
        if number > 1:
            self._next_number_by_stem[preferred_stem] = number
        self._used_paths.update(paths)
        return stem


def _sanitize_name(name: str) -> str:
    # Truncate first, because the remainder of a long name could be `..`.
    name = name.encode(errors="replace")[-_MAX_NAME_BYTES:].decode(errors="ignore")
    return re.sub(_UNSAFE_PATTERN, "_", name)


def _normalize_path(path: str) -> str:
    """Return the same string for paths that some file systems treat as equal."""
    return unicodedata.normalize("NFC", path).casefold()
