"""Reading Sysprof's XML."""

import pytest

from proftools.errors import InputError
from tests.helpers.commands import get_folded_stacks, read_from_bytes
from tests.helpers.format_fixtures import read_fixture


def test_read_processes_become_labels():
    assert get_folded_stacks(read_from_bytes(read_fixture("old.sysprof.xml"))) == {
        "./app": 1,
        "./app;main": 4,
        "./app;main;[libc.so.6]": 1,
        "./app;main;[libc.so.6];- - kernel - -": 5,
        "./app;main;std::vector<int>::at": 9,
    }


def test_read_doctype_is_rejected():
    head = b'<!DOCTYPE profile [<!ENTITY a "main">]>'
    with pytest.raises(InputError, match="DOCTYPE"):
        read_from_bytes(head + read_fixture("old.sysprof.xml").replace(b"main", b"&a;"))


def test_read_deep_tree_above_expansion_limit_is_rejected():
    nodes = "".join(
        f'<node id="{n + 1}"><object>1</object><parent>{n}</parent><self>1</self></node>'
        for n in range(15_000)
    )
    objects = '<objects><object id="1"><name>"f"</name></object></objects>'
    with pytest.raises(InputError, match="more than 100,000,000 frames"):
        read_from_bytes(f"<profile>{objects}<nodes>{nodes}</nodes></profile>")
