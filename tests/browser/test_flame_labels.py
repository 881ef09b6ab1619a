"""A flame graph's labels are fitted in Python, and again by its script after a zoom."""

from tests.helpers.commands import read_from_bytes, write_to_bytes

NAMES = (
    "a_rather_long_function_name",
    "std::map<int, long>::find(int)",
    "名前の長い関数",
    "😀" * 9,
)


def test_flame_zoom_unchanged_widths_keep_labels(page, tmp_path):
    stacks = (f"main;{name}{n:02} {n}\n" for name in NAMES for n in range(1, 40))
    path = tmp_path / "flame.svg"
    path.write_bytes(
        write_to_bytes(read_from_bytes("".join(stacks), "folded"), "flame", width=15_000)
    )
    page.goto(path.as_uri())

    def get_labels():
        return list(filter(None, page.locator("#frames text").all_text_contents()))

    before = get_labels()
    page.locator("#frames > *").nth(1).dispatch_event("click")
    assert page.is_visible("#unzoom")
    assert get_labels() == before and {"a_ra…", "名前…", "😀😀…"} <= set(before)
