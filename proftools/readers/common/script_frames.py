"""Frames of JavaScript and other scripts, whose functions are identified by their declaration."""

import re
from dataclasses import replace
lazy from urllib.parse import unquote

from proftools.model.frames import Frame, get_base_name, get_function_key
from proftools.model.names import disambiguate_names
from proftools.model.profile import ProfileData

_COLUMN_BITS = 32


def make_script_frame(name: str, url: str | None, line: int | None, column: int | None) -> Frame:
    """Return the frame, without a line, of the function declared at `line` and `column` of `url`.

    Its disambiguator encodes that position until `rank_disambiguators` replaces it.
    """
    path = url or None
    if path and path.startswith("file:///"):
        # file:///C:/app.js is C:/app.js.
        path = unquote(re.sub(r"^file://(?:/(?=[A-Za-z]:))?", "", path))
    if not name:
        name = "(anonymous)"
        if path:
            file_name = get_base_name(path.partition("?")[0])
            name = f"(anonymous {file_name}:{line})" if line else f"(anonymous {file_name})"
    position = ((line or 0) << _COLUMN_BITS) + (column or 0)
    return Frame(name, path, "other", file=path, disambiguator=position)


def rank_disambiguators(profile: ProfileData) -> ProfileData:
    """Renumber the functions of `profile` that share a name and a module from 0, in order."""
    keys = list(dict.fromkeys(map(get_function_key, profile.frames)))
    ranks = disambiguate_names(
        [(name, module) for name, module, _ in keys], [position for _, _, position in keys]
    )
    rank_by_key = dict(zip(keys, ranks, strict=True))
    frames = [
        frame._replace(disambiguator=rank_by_key[get_function_key(frame)])
        for frame in profile.frames
    ]
    return replace(profile, frames=frames)
