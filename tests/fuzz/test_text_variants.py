"""Re-encoded and truncated input in three text formats, through every command."""

import codecs
import re
from xml.etree import ElementTree

import pytest

from proftools.model.names import escape_control_characters
from tests.helpers.commands import (
    read_from_bytes,
)
from tests.helpers.text_profiles import (
    ESCAPED_NAMES,
    TYPICAL_STACKS,
    each_command,
    each_format,
    format_as_folded,
    format_as_gprof,
    run_case,
)

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning"),
    pytest.mark.usefixtures("temporary_working_directory"),
]
# Folded text cannot hold a semicolon, nor gprof's a form feed.
SEMICOLON_NAMES, FORM_FEED_NAMES = ["&lt;", "&nbsp;", "&#1;", "f<[u8; 4]>"], ["a\fb"]
ENCODING_VARIANTS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-8 BOM": lambda text: codecs.BOM_UTF8 + text.encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no terminator": lambda text: text.rstrip().encode(),
    # Folded text has only integer counts here, so it is unchanged.
    "decimal commas": lambda text: re.sub(r"(?<=\d)\.(?=\d)", ",", text).encode(),
}


@each_command
@each_format
def test_command_reencoded_text_gives_same_output(name, format_stacks):
    def run_without_notes(data):
        return re.sub(r'"notes": \[[^]]*\]', "", run_case(name, data)[0])

    clean = run_without_notes(format_stacks(TYPICAL_STACKS))
    assert "render" in clean
    for variant_name, encode in ENCODING_VARIANTS.items():
        assert run_without_notes(encode(format_stacks(TYPICAL_STACKS))) == clean, variant_name


@each_command
@each_format
def test_command_truncated_text_gives_partial_output_and_note(name, format_stacks):
    text = format_stacks(TYPICAL_STACKS)
    output, messages = run_case(name, text[: text.rindex("fill") - 3].removesuffix("\n"))
    assert "parse" in output and "truncated" in messages


@each_command
@each_format
def test_command_invalid_utf8_byte_is_escaped(name, format_stacks):
    output, _ = run_case(
        name, format_stacks(TYPICAL_STACKS).encode().replace(b"render", b"r\xe9nder")
    )
    assert re.search(r"r\\+xe9nder", output)


@each_command
def test_command_gprof_without_time_shows_no_percentages(name):
    output, messages = run_case(name, format_as_gprof(TYPICAL_STACKS, weight=0))
    assert "no time" in messages
    assert output is None or ("render" in output and not re.search(r"scan.{,30}100", output))


@each_format
def test_images_special_characters_are_preserved(format_stacks):
    names = list(ESCAPED_NAMES)
    if format_stacks is not format_as_folded:
        names += SEMICOLON_NAMES
    if format_stacks is not format_as_gprof:
        names += FORM_FEED_NAMES
    data = format_stacks([["main", name] for name in names])
    assert {frame.name for frame in read_from_bytes(data).frames} == {"main", *names}
    for name, tag in (("graph", "{*}a"), ("flame", "{*}title")):
        elements = ElementTree.fromstring(run_case(name, data)[0]).iterfind(f".//{tag}")
        tooltips = "\n".join(
            " ".join([element.text or "", *element.attrib.values()]) for element in elements
        )
        assert [name for name in names if escape_control_characters(name) not in tooltips] == []
