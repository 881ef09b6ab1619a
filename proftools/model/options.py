"""Construction of options dataclasses from the keyword arguments of the Python API."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any

from proftools.errors import UsageError


def list_option_names(options_type: Any) -> list[str]:
    """Return the field names of the dataclass `options_type`."""
    return [field.name for field in fields(options_type)]


def check_keywords(keywords: Collection[str], valid_names: Collection[str], label: str) -> None:
    """Raise UsageError if one of `keywords` is not in `valid_names`. `label` names their user."""
    for name in keywords:
        if name not in valid_names:
            advice = f"valid options: {', '.join(valid_names)}" if valid_names else "omit it"
            raise UsageError(f"unknown {label} option {name!r}; {advice}")


def select_options[Options](options_type: type[Options], keywords: Mapping[str, object]) -> Options:
    """Build an `options_type` from those `keywords` that are its fields, and ignore the others."""
    names = list_option_names(options_type)
    return options_type(**{name: keywords[name] for name in names if name in keywords})


def build_options[Options](
    options_type: type[Options], keywords: Mapping[str, object], label: str
) -> Options:
    """Build an `options_type` from `keywords`, and raise UsageError for an unknown keyword."""
    check_keywords(keywords, list_option_names(options_type), label)
    return select_options(options_type, keywords)
