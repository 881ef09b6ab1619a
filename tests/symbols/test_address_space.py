"""Address spaces over time, and the interning of callchains."""

from itertools import chain

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from proftools.arrays.hash_table import ColumnHashTable
from proftools.perf.callchains import CallchainTable
from proftools.symbols.address_space import callchains
from proftools.symbols.address_space.mappings import AddressSpace, Mapping, ProcessMaps

ADDRESSES = np.arange(40, dtype=np.uint64)


@given(st.randoms(use_true_random=False))
def test_process_maps_random_events_match_bytewise_model(random):
    events, memory, expected = [], {pid: {} for pid in range(3)}, []
    for time in range(random.randint(1, 120)):
        pid, random_value = random.randrange(3), random.random()
        if random_value < 0.04:
            events.append(("add_fork", time, parent := random.randrange(3), pid))
            memory[pid] = dict(memory[parent])
        elif random_value < 0.06:
            events.append(("add_exec", time, pid))
            memory[pid] = {}
        else:
            start, path = random.randrange(30), random.choice("abc")
            mapping = Mapping(
                start, start + random.randint(0, 9), random.randrange(2) * start, path
            )
            events.append(("add_mapping", time, pid, mapping))
            memory[pid] |= {
                a: (path, a - start + mapping.offset) for a in range(start, mapping.end)
            }
        expected.append((time, pid, dict(memory[pid])))
    random.shuffle(events)
    spaces = ProcessMaps()
    for count, (name, *arguments) in enumerate(events):
        getattr(spaces, name)(*arguments)
        if count == len(events) // 2:  # An early lookup must not affect later results.
            spaces.find_space_ids(np.array([0]), np.array([60]), np.array([True]))
    times, pids, _ = map(np.array, zip(*expected, strict=True))
    ids = spaces.find_space_ids(pids, times, np.ones(len(pids), bool))
    for space_id, (_, _, mapped) in zip(ids.tolist(), expected, strict=True):
        mapping_indices = spaces.find_mapping_indices(np.full(40, space_id), ADDRESSES)
        offsets = spaces.compute_file_offsets(mapping_indices, ADDRESSES)
        for address, location in mapped.items():
            assert mapping_indices[address] >= 0
            assert (spaces.mappings[mapping_indices[address]].path, offsets[address]) == location
            assert (
                spaces.get_space(space_id).find_mapping(address)
                == spaces.mappings[mapping_indices[address]]
            )


def test_address_space_mapping_past_max_address_is_clamped():
    space = AddressSpace([Mapping(10, 20, 0, "a"), Mapping(15, 2**64 + 5, 0, "b")])
    assert space.find_mapping_indices(np.array([9, 14, 15, 2**64 - 2], np.uint64)).tolist() == [
        -1,
        0,
        1,
        1,
    ]


def test_intern_locations_orders_root_first_and_marks_return_addresses():
    callchain_lists = [
        [callchains.KERNEL, 9, 9, callchains.USER, 1, 2, callchains.TRUNCATION_MARKER],
        [],
        [callchains.USER],
        [1, 1],
    ]
    values, offsets = np.fromiter(chain(*callchain_lists), np.uint64), np.array([0, 7, 7, 8, 10])
    pairs = ColumnHashTable(np.int32, np.int32)
    pairs.add(np.arange(4), np.array([4, 4, 4, 6]))
    locations, ids, stack_offsets = callchains.intern_locations(
        values, offsets, pairs, keep_markers=True
    )
    assert stack_offsets.tolist() == [0, 6, 6, 6, 8]
    assert list(zip(*(column[ids].tolist() for column in locations), strict=True)) == [
        (callchains.TRUNCATION_MARKER, callchains.TRUNCATED_SPACE, False),
        (2, 4, True),
        (1, 4, False),
        (callchains.USER, callchains.ENTRY_SPACE, False),
        (9, callchains.KERNEL_SPACE, True),
        (9, callchains.KERNEL_SPACE, False),
        (1, 6, True),
        (1, 6, False),
    ]


def test_callchain_table_repeated_callchains_use_bounded_memory():
    table, batch = CallchainTable("<"), [[n, n + 1] for n in range(50)]
    for _ in range(200):
        assert [
            table.get_addresses(callchain_id) for callchain_id in table.add_lists(batch)[::7]
        ] == batch[::7]
    assert len(table.finish()[1]) < 50 * 20
