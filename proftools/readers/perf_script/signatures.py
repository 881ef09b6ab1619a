"""Removal of the return types that newer versions of perf print for C++ function templates."""

import re

from proftools.model.names import strip_arguments

# A space after an argument list precedes a qualifier, as in `f() const::{lambda()#1}`.
_TOKEN = re.compile(r"\) (?:const|volatile|&&?)(?=::| )|\boperator\b|[ <>(){}\[\]]")
_CONSTRAINT = re.compile(r"(\)(?: const)?) requires .*")


def strip_return_type(name: str) -> str:
    """Return `max<int>(int)` for `int max<int>(int)`. A `requires` clause is removed too."""
    if ">(" not in name:
        return name
    name = _CONSTRAINT.sub(r"\1", name)
    function = strip_arguments(name)
    if function == name or not function.endswith(">"):
        return name
    start = bracket_depth = template_depth = 0
    for token in _TOKEN.finditer(function):
        text = token[0]
        if text[0] in "({[":
            bracket_depth += 1
        elif text[0] in ")}]":
            bracket_depth -= 1
        elif bracket_depth:
            continue
        elif text == "<":
            template_depth += 1
        elif text == ">":
            template_depth -= 1
        elif template_depth:
            continue
        elif text == "operator":
            break
        else:
            start = token.end()
    return name[start:]
