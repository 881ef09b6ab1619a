"""Writing callgrind files."""

from proftools.pipeline.load import read_profile
from tests.helpers.commands import read_from_bytes, write_to_bytes
from tests.helpers.format_fixtures import FORMAT_DATA, get_edge_costs, get_function_costs


def test_round_trip_keeps_calls_metrics_and_baseline():
    profile = read_profile(FORMAT_DATA / "recursion.callgrind")
    restored = read_from_bytes(write_to_bytes(profile, "callgrind"))
    assert (get_function_costs(restored), restored.metrics) == (
        get_function_costs(profile),
        profile.metrics,
    )
    assert (
        get_edge_costs(restored)["main", "leaf"]
        == get_edge_costs(profile)["main", "leaf"]
        == (1013, 1)
    )
    compared = read_from_bytes(write_to_bytes(read_from_bytes("main 3 4\n"), "callgrind"))
    assert (compared.metric.total, compared.metrics[compared.baseline_index].total) == (4, 3)
    assert get_function_costs(compared) == {"main": (4, 4, None)}
