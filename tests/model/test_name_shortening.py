"""Shortening of function names."""

import pytest

from proftools.model.frames import Frame
from proftools.model.names import (
    shorten_names,
    strip_arguments,
    strip_templates,
)


@pytest.mark.parametrize(
    ("name", "without_arguments", "without_templates"),
    [
        ("A<int>::f(B<C>) const &", "A<int>::f", "A::f"),
        ("A::operator()(int)", "A::operator()", "A::operator()"),
        ("A::operator()", "A::operator()", "A::operator()"),
        ("operator<< <T>(T)", "operator<< <T>", "operator<<"),
        (
            "f(int)::{lambda(int)#1}::operator()(int) const",
            *["f(int)::{lambda(int)#1}::operator()"] * 2,
        ),
        ("g(int) [clone .cold]", "g [clone .cold]", "g [clone .cold]"),
        ("<Vec<T> as Drop>::drop", "<Vec<T> as Drop>::drop", "<Vec as Drop>::drop"),
        ("main.(*T).run", "main.(*T).run", "main.(*T).run"),
    ],
)
def test_strip_functions_qualified_name_removes_arguments_and_templates(
    name, without_arguments, without_templates
):
    assert strip_arguments(name) == without_arguments
    assert strip_templates(without_arguments) == without_templates


def test_shorten_names_duplicate_results_are_numbered():
    names = shorten_names([Frame(f"sort<{kind * 40}>") for kind in "abc"], 12)
    assert names == ["sort<…>", "sort<…> #2", "sort<…> #3"]


def test_shorten_names_java_signature_keeps_class_and_method():
    name = "java.lang.Class java.lang.ClassLoader.defineClass2(java.lang.ClassLoader, int, int)"
    assert shorten_names([Frame(name, kind="jit")], 30) == ["ClassLoader.defineClass2"]


def test_shorten_names_java_method_without_arguments_drops_return_type_and_package():
    frames = [Frame("void com.sun.tools.javac.code.Symbol$ClassSymbol.complete"), Frame("GC 0")]
    assert shorten_names(frames, 30) == ["Symbol$ClassSymbol.complete", "GC 0"]
