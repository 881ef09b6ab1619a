"""Tests of front coding."""

import random
from itertools import pairwise

import numpy as np
import pytest

from proftools.arrays import front_coding
from proftools.arrays.front_coding import front_code_rows


def count_common_values(first, second):
    unequal_indices = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(unequal_indices, min(len(first), len(second)))


@pytest.mark.parametrize("dtype", [">u2", ">u4"])
@pytest.mark.parametrize("row_count", [0, 1, 300])
def test_front_code_rows_random_rows_matches_reference(monkeypatch, dtype, row_count):
    monkeypatch.setattr(front_coding, "_ROWS_PER_BLOCK", 16)
    generator = random.Random(row_count)
    rows, row = [], []
    for _ in range(row_count):
        prefix = row[: generator.choice([0, 1, 63, 64, 65, 192, 193, 1000])]
        row = prefix + generator.choices([0, 1, 256], k=generator.choice([0, 1, 64, 500]))
        rows.append(row)

    coded = front_code_rows([np.array(row, dtype).tobytes() for row in rows], np.dtype(dtype))

    expected_lengths = [count_common_values(*pair) for pair in pairwise([[], *rows])]
    assert coded.prefix_lengths.tolist() == expected_lengths
    suffixes = [coded.suffixes.values[a:b].tolist() for a, b in pairwise(coded.suffixes.offsets)]
    assert suffixes == [row[length:] for row, length in zip(rows, expected_lengths, strict=True)]
