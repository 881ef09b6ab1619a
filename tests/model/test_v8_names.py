"""All tiers of a V8 function are one function."""

import pytest

from proftools.model.frames import Frame
from proftools.model.v8_names import remove_v8_tier


@pytest.mark.parametrize("tier", ["~", "^", "+", "*", "+'", "*'", "o+", "o*", "o*'"])
@pytest.mark.parametrize("function", ["parse", "o", ""])
def test_remove_v8_tier_any_tier_gives_same_name(tier, function):
    original = f"JS:{tier}{function} /srv/app.js:1:9"
    expected = Frame(f"JS:{function} /srv/app.js:1:9", kind="jit", raw_name=original)
    assert remove_v8_tier(Frame(original, kind="jit")) == expected


@pytest.mark.parametrize(
    ("original", "expected"),
    [
        ("Eval:~ app.js:1:1", "Eval: app.js:1:1"),
        ("LazyCompile:*f app.js:1", "LazyCompile:f app.js:1"),
        ("Function:^f app.js:1", "LazyCompile:f app.js:1"),
        ("JS:parse-12-liftoff", "JS:parse-12"),
        ("JS:parse-12-turbofan", "JS:parse-12"),
    ],
)
def test_remove_v8_tier_other_prefix_removes_tier(original, expected):
    assert remove_v8_tier(Frame(original)).name == expected


@pytest.mark.parametrize("name", ["JS:open app.js:1", "RegExp:*a", "Function::~Function", "f*"])
def test_remove_v8_tier_name_without_tier_is_unchanged(name):
    assert remove_v8_tier(Frame(name)) == Frame(name)


def test_remove_v8_tier_existing_raw_name_is_kept():
    assert remove_v8_tier(Frame("JS:*f", raw_name="JS:*f_[j]")).raw_name == "JS:*f_[j]"
