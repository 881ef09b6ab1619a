"""The frames of DHAT and massif.

0x109214: allocate (new_allocator.h:137)
0x109214: spike() (app.cpp:19)
0x49047B9: ??? (in /usr/lib/libstdc++.so.6)

An inlined function has the address of the frame that follows it.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from proftools.arrays.interner import Interner
from proftools.model.frames import Frame, make_unknown_frame
from proftools.model.names import disambiguate_names, find_opening_parenthesis
from proftools.model.profile import ProfileData
from proftools.readers.common.source import ReadOptions

_ADDRESS = re.compile(r"(0x[\dA-Fa-f]++): ")
# dhat-rs adds a column.
_SOURCE_LOCATION = re.compile(r"(.+?):(\d{1,9})(?::\d++)?")


class _ParsedFrame(NamedTuple):
    address: str | None
    frame: Frame


class FrameParser:
    """Converts the text of frames, and parses each distinct one once."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._parsed_frames: dict[str, _ParsedFrame] = {}
        self._file_ids: Interner[str] = Interner()

    def parse_stack(self, labels: Sequence[str]) -> list[Frame]:
        """Return the frames, outermost first, for `labels`, which start with the innermost."""
        frames: list[Frame] = []
        group_label, group_address = None, None
        for label in reversed(labels):
            address, frame = self._parsed_frames.get(label) or self._parse_label(label)
            # Direct recursion repeats the address too, but starts again with the same label.
            if address is None or address != group_address or label == group_label:
                group_label, group_address = label, address
                frames.append(frame)
            elif self._options.inline:
                frames.append(frame._replace(inlined=True))
        return frames

    def _parse_label(self, label: str) -> _ParsedFrame:
        address = _ADDRESS.match(label)
        name, suffix = label[address.end() :] if address else label, ""
        if name.endswith(")"):
            start = find_opening_parenthesis(name, len(name) - 1)
            if start > 0 and name[start - 1] == " ":
                name, suffix = name[: start - 1], name[start + 1 : -1]
        module = suffix.removeprefix("in ") if suffix.startswith("in ") else None
        frame = Frame(name, module)
        if name in ("", "???"):
            frame = make_unknown_frame(module)
        elif module is None and (location := _SOURCE_LOCATION.fullmatch(suffix)):
            # A frame with a line has no module, so its file identifies a static function.
            frame = frame._replace(disambiguator=self._file_ids[location[1]] + 1)
            if self._options.lines and int(location[2]):
                frame = frame._replace(file=location[1], line=int(location[2]))
        parsed = self._parsed_frames[label] = _ParsedFrame(address[1] if address else None, frame)
        return parsed

    def rank_files(self, profile: ProfileData) -> ProfileData:
        """Renumber the functions in `profile` that share a name from 0, in the order of files."""
        files = ["", *self._file_ids]
        keys = list(dict.fromkeys((f.name, f.module, f.disambiguator) for f in profile.frames))
        ranks = disambiguate_names(
            [(name, module) for name, module, _ in keys], [files[file_id] for _, _, file_id in keys]
        )
        rank_by_key = dict(zip(keys, ranks, strict=True))
        frames = [
            frame._replace(disambiguator=rank_by_key[frame.name, frame.module, frame.disambiguator])
            for frame in profile.frames
        ]
        return replace(profile, frames=frames)
