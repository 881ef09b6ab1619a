"""Source lines for Sysprof captures, which need addr2line."""

from tests.helpers.commands import DATA, get_folded_stacks, read_from_bytes, require_programs


def test_lines_option_adds_lines_from_binaries_and_keeps_embedded_names():
    require_programs("addr2line")
    data = (DATA / "syscap" / "3.46-demo.syscap").read_bytes()
    profile = read_from_bytes(data, lines=True, symbol_dirs=(str(DATA / "syscap" / "bin"),))
    lines = [frame.line for frame in profile.frames if frame.name == "spin"]
    assert lines and all(lines)
    assert get_folded_stacks(profile) == get_folded_stacks(read_from_bytes(data))
