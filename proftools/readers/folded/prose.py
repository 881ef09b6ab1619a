"""Finding the lines of folded text that end in a number but are not stacks.

Wed Jan  6 06:12:36 UTC 2027
$ ./profile.sh --seconds 30
Build 1234
main;parse 30
"""

import re

import numpy as np

from proftools.arrays.types import BoolArray, IntArray
from proftools.model.stacks import Stacks
from proftools.readers.folded.counts import quote_name

# No function or thread has a name like these, so they can be anywhere in a file.
_MESSAGE = re.compile(
    rb"(?:[$%>+]|[^\s@]++@\S*%|\[[^\s@]++@[^\]]*+\][$#]|\S*[$#]|PS \S+>) (?![(+])"  # A prompt.
    rb"|\W{0,3}(?i:warn(?:ing)?|error|info|note|debug|fatal)(?:: |\] )"  # A log level.
    rb"|[\w.-]{1,32}: \w++ "  # A message that starts with the name of its program.
    rb"|.{0,64}?(?<![\w:.])\d\d?:\d\d:\d\d(?![\w:])"  # A time of day.
)
_PROMPT_IN_PARENTHESES = rb"\([\w.-]++\) "
# A label such as `Samples:`, or a date.
_TITLE = re.compile(
    rb"[A-Z][\w ()/-]*+[:=]$|[\w ]+ =$"
    rb"|.*\b(?:Jan|Feb|Mar|Apr|May|June?|July?|Aug|Sep|Oct|Nov|Dec|January|February|March|April"
    rb"|August|September|October|November|December)(?: +\d\d?,?)?$|.*\b\d{4}-\d\d-\d\d\b"
)
# These are prose only above the first stack of several frames, or below the last.
_HEADING = re.compile(
    rb"(?:Build|Run|Version|Release|Revision|Iteration|Attempt|Profile|Total|Samples|PID)(?: |$)"
    rb"|(?!.*(?i:thread|worker|pool|task|daemon|handler))"
    rb"(?:[A-Z][a-z]++|[a-z]++(?= \S++ \S))(?: [\w./,:%=-]++)*? [a-z]{2,}+\b[^(<]*+$"
)
_CAPITALIZED_NAME = re.compile(rb"[A-Z][\w -]*")
_MAX_PROSE_BYTES = 500
# The output of `time -p`. Each label alone is a valid function name.
_TIME_LABELS = frozenset({b"real", b"user", b"sys"})


class LineMap:
    """Maps a row, which is a line that ends in a count, to its position in the file."""

    def __init__(self) -> None:
        self._is_row: list[BoolArray] = []
        self._is_blank: list[BoolArray] = []

    def extend(self, is_row: BoolArray, is_blank: BoolArray) -> None:
        """Append lines, given a mask of the rows and a mask of the blank lines among them."""
        self._is_row.append(is_row)
        self._is_blank.append(is_blank)

    def get_line_number(self, row: int) -> int:
        """Return the 1-based line number of the row with the index `row`."""
        return int(np.flatnonzero(np.concatenate(self._is_row))[row]) + 1

    def mark_rows_above_blank(self) -> BoolArray:
        """Return, for each row, whether a blank line follows it."""
        next_is_blank = np.concatenate([*self._is_blank, [False]])[1:]
        return next_is_blank[np.concatenate(self._is_row)]


def is_message(root: bytes) -> bool:
    """Return whether `root`, the text before the first semicolon, starts a prompt or a message."""
    if b" " not in root:
        return False
    environment = re.match(_PROMPT_IN_PARENTHESES, root)
    return bool(_MESSAGE.match(root[environment.end() if environment else 0 :][:_MAX_PROSE_BYTES]))


def _mark_prose_names(names: list[bytes], candidate_ids: IntArray) -> BoolArray:
    """Return which `names` are prose at any position. Only `candidate_ids` are tested."""
    is_prose = np.zeros(len(names), bool)
    time_label_ids = {}
    for name_id in np.flatnonzero(np.bincount(candidate_ids)).tolist():
        name = names[name_id].strip()[:_MAX_PROSE_BYTES]
        is_prose[name_id] = bool(_TITLE.match(name)) or is_message(name)
        if name in _TIME_LABELS:
            time_label_ids[name] = name_id
    if len(time_label_ids) == len(_TIME_LABELS):
        is_prose[list(time_label_ids.values())] = True
    return is_prose


def find_prose(
    stacks: Stacks, stack_ids: IntArray, names: list[bytes], line_map: LineMap
) -> tuple[IntArray, tuple[str, ...]]:
    """Return the rows that are prose, and a note if the first row is ambiguous.

    `stack_ids` has the stack of each row.
    """
    roots = stacks.frame_ids[stacks.offsets[:-1]]
    # Prose has a space after a semicolon, and a stack has none.
    starts_with_space = np.array([name[:1] == b" " for name in names])
    second_frames = stacks.frame_ids.take(stacks.offsets[:-1] + 1, mode="clip")
    is_deep = stacks.depths > 1
    may_be_prose = ~is_deep | starts_with_space[second_frames]
    has_callees = np.bincount(roots[~may_be_prose], minlength=len(names)) > 0
    is_prose = _mark_prose_names(names, roots[~has_callees[roots]])[roots][stack_ids]
    is_deep_row = is_deep[stack_ids] & ~is_prose
    if not is_deep_row.any():
        return np.flatnonzero(is_prose), ()

    first, end = int(is_deep_row.argmax()), len(stack_ids) - int(is_deep_row[::-1].argmax())
    outer_rows = np.r_[:first, end : len(stack_ids)]
    outer_rows = outer_rows[~(is_prose[outer_rows] | has_callees[roots[stack_ids[outer_rows]]])]
    if not len(outer_rows):
        return np.flatnonzero(is_prose), ()
    is_above_blank = line_map.mark_rows_above_blank()
    # In double-spaced text, a blank line does not set a title apart.
    is_set_apart = is_above_blank & (not is_above_blank[first])
    is_callee = np.zeros(len(names), bool)
    is_callee[np.delete(stacks.frame_ids, stacks.offsets[:-1])] = True
    notes: tuple[str, ...] = ()
    for row in outer_rows.tolist():
        root = roots[stack_ids[row]]
        name = names[root].strip()[:_MAX_PROSE_BYTES]
        is_title_like = row < first and (name[:1].isupper() or b" " in name)
        if _HEADING.match(name) or (is_title_like and is_set_apart[row]):
            is_prose[row] = not is_callee[root]
        elif (
            row == 0
            and not is_callee[root]
            and (is_set_apart[row] or _CAPITALIZED_NAME.fullmatch(name))
        ):
            notes = (
                f"line {line_map.get_line_number(row)} is read as a stack of the one frame "
                f"{quote_name(name)}; if it is a title, start it with '# '",
            )
    return np.flatnonzero(is_prose), notes
