"""Reader for V8's `.cpuprofile`, which Node.js, Deno, Bun and Chrome's DevTools write.

{"nodes": [{"id": 1, "callFrame": {"functionName": "(root)", ...}, "children": [2]}, ...],
 "startTime": 0, "endTime": 94000, "samples": [2, 2], "timeDeltas": [90000, 1000]}
"""

from itertools import pairwise

from msgspec import Struct

from proftools.model.profile import ProfileData
from proftools.readers.common.documents import translate_decode_errors
from proftools.readers.common.json_stream import TRUNCATED_JSON_NOTE, JsonStream
from proftools.readers.common.profile_builder import ProfileBuilder
from proftools.readers.common.script_frames import rank_disambiguators
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.common.v8_samples import CallFrame, ProfileNode, V8Profile


class _NestedNode(Struct, rename="camel"):
    """A node of the older layout, which v8-profiler writes. Its line is 1-based."""

    id: int
    function_name: str
    hit_count: int
    url: str = ""
    line_number: int = 0
    column_number: int = 0
    children: list[_NestedNode] = []


def read_cpuprofile(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read `source`. Each sample weighs the elapsed time until the next one."""
    stream, v8_profile = JsonStream(source), V8Profile(keep_lines=options.lines)
    builder = ProfileBuilder(source, keep_times=options.times)
    with translate_decode_errors(source, "V8 CPU profile JSON"):
        complete_keys = _read_members(stream, v8_profile)
        sample_count, delta_count = v8_profile.sample_count, v8_profile.time_delta_count
        if not stream.is_truncated:
            if not complete_keys & {"nodes", "head"}:
                raise KeyError("nodes")
            if delta_count not in (0, sample_count):
                raise ValueError(f"timeDeltas must have length {sample_count}, got {delta_count}")
        has_samples = sample_count > 0 and "samples" in complete_keys
        if has_samples and delta_count == sample_count:
            metric = builder.add_metric("time", "nanoseconds")
        else:
            metric = builder.add_metric("samples", "samples")
        undefined_id = v8_profile.convert(builder, metric, 0, use_hit_counts=not has_samples)
        if undefined_id is not None and not stream.is_truncated:
            raise ValueError(f"samples refers to node {undefined_id}, which is not in nodes")
        del v8_profile
        profile = rank_disambiguators(builder.build())
    if not len(profile.samples):
        if stream.is_truncated:
            raise source.make_error("is truncated before its first sample; export it again")
        raise source.make_error("contains no samples; record for longer")
    return profile.with_truncation(TRUNCATED_JSON_NOTE) if stream.is_truncated else profile


def _read_members(stream: JsonStream, profile: V8Profile) -> set[str]:
    """Read the document in `stream` into `profile`, and return the keys that are complete."""
    complete_keys = set()
    timestamps: list[float] = []
    with stream.read_document():
        for key in stream.iterate_keys():
            json_path = f"$.{key}"
            if stream.peek_token() == b"n":
                stream.skip_value()
                continue
            match key:
                case "nodes":
                    for nodes in stream.iterate_array(ProfileNode, json_path):
                        profile.add_nodes(nodes)
                case "samples":
                    for node_ids in stream.iterate_array(int, json_path):
                        profile.add_samples(node_ids)
                case "timeDeltas":
                    for deltas in stream.iterate_array(float, json_path):
                        profile.add_time_deltas(deltas)
                case "startTime":
                    profile.start_time = stream.read_value(float, json_path)
                case "endTime":
                    profile.end_time = stream.read_value(float, json_path)
                case "head":
                    profile.add_nodes(_flatten_nodes(stream.read_value(_NestedNode, json_path)))
                case "timestamps":
                    timestamps = stream.read_value(list[float], json_path)
                case _:
                    stream.skip_value()
            complete_keys.add(key)
    if timestamps and not profile.time_delta_count:
        # The older layout has absolute timestamps, and its endTime is rounded to seconds.
        profile.start_time, profile.end_time = timestamps[0], None
        if len(timestamps) == profile.sample_count + 1:
            profile.end_time = timestamps.pop()
        profile.add_time_deltas([0, *(end - start for start, end in pairwise(timestamps))])
    return complete_keys


def _flatten_nodes(head: _NestedNode) -> list[ProfileNode]:
    """Convert the tree below `head` to the current layout."""
    nodes, pending = [], [head]
    while pending:
        node = pending.pop()
        pending += node.children
        call_frame = CallFrame(
            node.function_name, node.url, node.line_number - 1, node.column_number - 1
        )
        children = [child.id for child in node.children]
        nodes.append(ProfileNode(node.id, call_frame, node.hit_count, children=children))
    return nodes
