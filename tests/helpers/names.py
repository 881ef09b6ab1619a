"""Function names that need escaping in at least one output format."""

SPECIAL_CHARACTER_NAMES = [
    '"q"',
    "a\\N\\l",
    "end\\",
    "&lt&amp",
    "<b>x</b>",
    "graph",
    "a::b",
    "\x1b[1m\0",
    "名\uffff",
]
