"""Vectorized interning gives the same ids as a dictionary."""

from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proftools import limits
from proftools.arrays import interning
from proftools.arrays.hash_table import ColumnHashTable
from proftools.arrays.interning import BytesInterner, StackInterner
from proftools.arrays.ragged import flatten_lists, lengths_to_offsets
from proftools.errors import InputError
from proftools.model.stacks import build_stacks_from_lists
from proftools.readers.common.chunks import parse_decimals, parse_hexadecimals

FRAGMENTS = st.sampled_from([b"", b"\0", b"a", b"ab", b"x" * 31, b"y" * 5000])
SLICES = st.lists(st.lists(FRAGMENTS, max_size=4).map(b"".join), max_size=40)
STACKS = st.lists(st.lists(st.integers(0, 3), max_size=6), max_size=12)


def build_slice_columns(texts):
    offsets = lengths_to_offsets(np.array([len(text) for text in texts], np.int64))
    return np.frombuffer(b"".join(texts), np.uint8), offsets[:-1], offsets[1:]


def convert_to_lists(values, offsets):
    return [values[a:b].tolist() for a, b in pairwise(offsets)]


def assert_ids_match_dict(batches):
    table, expected = BytesInterner(), {}
    for texts in batches:
        previous_count = len(expected)
        ids, new_indices = table.intern(*build_slice_columns(texts))
        assert ids.tolist() == [expected.setdefault(text, len(expected)) for text in texts]
        assert [texts[i] for i in new_indices] == list(expected)[previous_count:]


@given(st.lists(SLICES, max_size=4), st.sampled_from([0, 5, 100]))
def test_bytes_interner_random_batches_match_dict(batches, min_vectorized_count):
    with patch.object(interning, "_MIN_VECTORIZED_SLICES", min_vectorized_count):
        assert_ids_match_dict(batches)


def test_bytes_interner_every_length_keeps_id_after_first_large_batch():
    texts = [fill * length for length in range(300) for fill in (b"\0", b"\xff")]
    assert_ids_match_dict([[], texts[::3], [], texts[::-1] * 4, [b"x" * 9, *texts]])


def test_bytes_interner_growth_keeps_ids():
    numbers = np.random.default_rng(1).integers(0, 30_000, (6, 20_000))
    assert_ids_match_dict([[b"f%d" % n * (n % 7) for n in row] for row in numbers.tolist()])


def test_bytes_interner_hash_collisions_keep_distinct_ids(monkeypatch):
    monkeypatch.setattr(
        ColumnHashTable, "_compute_hashes", lambda _, keys: np.zeros(len(keys[0]), np.uint64)
    )
    monkeypatch.setattr(interning, "_MIN_VECTORIZED_SLICES", 0)
    assert_ids_match_dict([[b"%d" % (n % 50) for n in range(start, 120)] for start in (90, 0)])


@given(st.lists(st.lists(st.tuples(st.integers(0, 2**64 - 1) | st.just(0), st.integers(-3, 3)))))
def test_hash_table_random_pairs_get_ids_in_first_appearance_order(batches):
    table, expected = ColumnHashTable(np.uint64, np.int32), {}
    for pairs in batches * 2:
        addresses = np.array([pair[0] for pair in pairs], np.uint64)
        ids = table.add(addresses, np.array([pair[1] for pair in pairs], np.int32))
        assert ids.tolist() == [expected.setdefault(pair, len(expected)) for pair in pairs]
    assert list(zip(*(column.tolist() for column in table.get_key_columns()), strict=True)) == list(
        expected
    )


def test_hash_table_many_keys_round_trip():
    addresses = np.random.default_rng(1).integers(0, 150_000, 400_000).astype(
        np.uint64
    ) << np.uint64(20)
    table = ColumnHashTable(np.uint64, np.int32)
    ids = table.add(addresses, np.zeros(len(addresses), np.int32))
    assert (table.get_key_columns()[0][ids] == addresses).all()
    assert len(table.get_key_columns()[0]) == len(np.unique(addresses))


WIDE_STACKS = st.lists(
    st.lists(st.sampled_from([0, 1, 65535, 65536, 65537]), max_size=3), max_size=9
)


@given(st.lists(STACKS | WIDE_STACKS, min_size=1, max_size=4))
def test_stack_interner_random_batches_round_trip(batches):
    table = StackInterner()
    ids = [table.add(*flatten_lists(stacks)).tolist() for stacks in batches]
    stored = convert_to_lists(*table.finish())
    assert [[stored[i] for i in batch] for batch in ids] == batches
    assert len({tuple(stack) for stack in stored}) == len(stored)


def test_stack_interner_depth_over_limit_is_rejected():
    with pytest.raises(InputError, match="deeper than the limit"):
        StackInterner().add(*flatten_lists([[0] * (limits.MAX_STACK_DEPTH + 1)]))


@given(STACKS, st.lists(st.lists(st.integers(0, 9), max_size=3), min_size=4, max_size=4))
def test_expand_frames_random_replacements_match_lists(stacks, replacements):
    expanded = build_stacks_from_lists(stacks, [1] * len(stacks)).expand_frames(replacements)
    expected = [[new for old in stack for new in replacements[old]] for stack in stacks]
    assert convert_to_lists(expanded.frame_ids, expanded.offsets) == expected


@given(st.lists(st.integers(0, 10**18 - 1), min_size=1))
def test_parse_decimal_random_numbers_round_trip(numbers):
    assert parse_decimals(*build_slice_columns([b"%d" % n for n in numbers])).tolist() == numbers


@given(st.lists(st.integers(0, 2**64 - 1), min_size=1), st.sampled_from([b"%x", b"%16x"]))
def test_parse_hexadecimal_random_numbers_round_trip(numbers, template):
    assert (
        parse_hexadecimals(*build_slice_columns([template % n for n in numbers])).tolist()
        == numbers
    )
