"""Strategies and builders for profiles with stacks."""

import random

from hypothesis import strategies as st

from tests.helpers.commands import read_from_bytes

STACKS = st.dictionaries(
    st.lists(st.sampled_from("abcde"), min_size=1, max_size=7).map(tuple),
    st.integers(1, 100),
    min_size=1,
)


def build_folded_profile(stacks):
    """Return the profile of `stacks`, which maps tuples of names to weights."""
    return read_from_bytes(
        "".join(f"{';'.join(stack)} {weight}\n" for stack, weight in stacks.items()), "folded"
    )


def build_large_profile(shape):
    """Return a profile of 150 functions with long names, whose call graph has `shape`."""
    generator = random.Random(1)
    names = [
        f"ns::Type{i}<std::vector<int>>::a_method_with_a_long_name{i}(int)" for i in range(150)
    ]
    stacks = {
        "flat": [[name] for name in names],
        "star": [["main", name] for name in names],
        "dense": [["main", *generator.sample(names, 6)] for _ in range(900)],
    }[shape]
    return read_from_bytes(
        "".join(f"{';'.join(stack)} {generator.randint(8, 12)}\n" for stack in stacks)
    )
