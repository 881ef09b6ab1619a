"""Reading randomly corrupted copies of the Sysprof captures."""

from hypothesis import given, settings
from hypothesis import strategies as st

from proftools.errors import InputError
from tests.helpers.commands import DATA, get_folded_stacks, read_from_bytes

FIXTURE_DIRECTORY = DATA / "syscap"


@settings(max_examples=200)
@given(
    st.sampled_from(["51-all-frames-le64", "51-all-frames-be64", "synthetic-minimal", "version-1"]),
    st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 255)), min_size=1, max_size=8),
)
def test_random_corruption_gives_profile_or_input_error(name, changes):
    data = bytearray((FIXTURE_DIRECTORY / f"{name}.syscap").read_bytes())
    for index, value in changes:
        data[256 + index % (len(data) - 256)] = value
    try:
        get_folded_stacks(read_from_bytes(bytes(data)))
    except InputError as error:
        assert "byte" in str(error)
