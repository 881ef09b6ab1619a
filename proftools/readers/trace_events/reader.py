"""The top level of trace-event JSON: an array of events, or an object with `traceEvents`.

[{"name": "parse", "ph": "X", "ts": 0, "dur": 300, "pid": 1, "tid": 1},
"""

from dataclasses import replace

from proftools.arrays.columns import make_constant_array
from proftools.model.profile import ProfileData
from proftools.model.stacks import Samples
from proftools.readers.common.documents import translate_decode_errors
from proftools.readers.common.json_stream import TRUNCATED_JSON_NOTE, JsonStream
from proftools.readers.common.profile_builder import ProfileBuilder
from proftools.readers.common.script_frames import rank_disambiguators
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.common.spans import iterate_span_samples, nest_spans
from proftools.readers.trace_events.decoder import EventDecoder
from proftools.readers.trace_events.samples import StackFrameSamples
from proftools.readers.trace_events.schema import StackFrame, StackSample, TraceEvent
from proftools.readers.trace_events.spans import SpanRepairs


def read_trace_events(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read `source`, with the metrics `time` for samples, and `span-time` and `calls` for spans."""
    builder = ProfileBuilder(source, keep_times=options.times)
    decoder, stack_samples = EventDecoder(builder, options), StackFrameSamples()
    with translate_decode_errors(source, "trace-event JSON"):
        is_truncated = _read_document(JsonStream(source), decoder, stack_samples)
        sampled_time = builder.add_metric("time", "nanoseconds")
        notes = decoder.profiles.convert(builder, sampled_time, decoder.get_thread)
        if stack_samples.stack_frames:
            stack_samples.convert(
                builder, sampled_time, decoder.get_thread, keep_lines=options.lines
            )
        notes += _convert_spans(builder, decoder)
        profile = rank_disambiguators(builder.build())
    if not len(profile.samples):
        if is_truncated:
            raise source.make_error("is truncated before its first span or sample; export it again")
        raise source.make_error(
            "contains no samples and no spans (X, B or E events), so it has no stacks; record "
            "with a category that has them, such as v8 or disabled-by-default-v8.cpu_profiler"
        )
    timeline = decoder.timeline
    profile = replace(profile, counters=timeline.build_counters(), marks=timeline.build_marks())
    profile = profile.with_notes(*notes)
    return profile.with_truncation(TRUNCATED_JSON_NOTE) if is_truncated else profile


def _read_document(
    stream: JsonStream, decoder: EventDecoder, stack_samples: StackFrameSamples
) -> bool:
    """Pass `stream` to `decoder` and `stack_samples`, and return whether it is truncated."""
    is_bare_array = False
    with stream.read_document():
        is_bare_array = stream.peek_token() == b"["
        for key in ["traceEvents"] if is_bare_array else stream.iterate_keys():
            json_path = "$" if is_bare_array else f"$.{key}"
            if stream.peek_token() == b"n":
                stream.skip_value()
            elif key == "traceEvents":
                for events in stream.iterate_array(TraceEvent, json_path):
                    decoder.add_events(events)
            elif key == "samples":
                for samples in stream.iterate_array(StackSample, json_path):
                    stack_samples.add_samples(samples)
            elif key == "stackFrames":
                stack_samples.stack_frames = stream.read_value(dict[str, StackFrame], json_path)
            else:
                stream.skip_value()
    # The format allows a bare array to lack its closing bracket.
    return stream.is_truncated and not (is_bare_array and stream.is_between_elements)


def _convert_spans(builder: ProfileBuilder, decoder: EventDecoder) -> list[str]:
    """Add the spans of `decoder` to `builder` as two metrics, and return notes on repairs."""
    span_time = builder.add_metric("span-time", "nanoseconds")
    calls = builder.add_metric("calls", "calls")
    repairs = SpanRepairs()
    name_by_frame = decoder.build_name_column()
    for thread_id, thread_key in enumerate(decoder.thread_ids):
        if thread_id not in decoder.events_by_thread:
            continue
        spans = nest_spans(
            builder.tree,
            decoder.events_by_thread.pop(thread_id).match_events(name_by_frame, repairs),
        )
        repairs.overlap_count += spans.shortened_span_count
        thread = decoder.get_thread(*thread_key)
        for samples in iterate_span_samples(builder.tree, spans, thread):
            span_time.add_samples(samples)
        if decoder.has_exact_calls:
            threads, ones = (make_constant_array(value, len(spans.nodes)) for value in (thread, 1))
            calls.add_samples(Samples(spans.nodes, threads, ones, spans.starts))
    return repairs.build_notes()
