"""Writer for speedscope's JSON: one sampled profile per thread, with samples in time order."""

from typing import BinaryIO

import numpy as np
from msgspec import Struct, structs

from proftools.analysis.stack_paths import find_used_frames
from proftools.arrays.columns import sum_by_group
from proftools.arrays.types import IntArray
from proftools.formats.extension import EXTENSION_KEY, get_estimate_comment
from proftools.formats.speedscope import SpeedscopeExtension
from proftools.formats.stored_tables import encode_frames, encode_metrics, encode_threads
from proftools.formats.typed_json import encode_json
from proftools.model.profile import ProfileData
from proftools.model.stacks import Stacks, Thread
from proftools.writers.common.redaction import redact_profile

_SCHEMA_URL = "https://www.speedscope.app/file-format-schema.json"
_SUPPORTED_UNITS = ("nanoseconds", "microseconds", "seconds", "bytes")
_BLOCK_SAMPLES = 4096


class _OutputFrame(Struct, omit_defaults=True):
    """An entry of `shared.frames`."""

    name: str
    file: str | None = None
    line: int | None = None


def write_speedscope(profile: ProfileData, out: BinaryIO) -> list[str]:
    """Write the selected metric of `profile` to `out`, and return notes for the user.

    Threads are in descending order of total weight.
    """
    profile = redact_profile(profile)
    metric, stacks, samples = profile.metric, profile.stacks, profile.samples
    used_frame_ids, index_by_frame = find_used_frames(stacks, samples.stack)
    frames = [profile.frames[frame_id] for frame_id in used_frame_ids]
    index_texts = np.array([b"%d" % index for index in index_by_frame.tolist()], object)
    totals = sum_by_group(samples.thread, samples.weight, len(stacks.threads))
    thread_ids = sorted(np.unique(samples.thread).tolist(), key=lambda index: -totals[index])
    sort_keys = (samples.thread,) if samples.time is None else (samples.time, samples.thread)
    row_order = np.lexsort(sort_keys)
    thread_offsets = np.searchsorted(samples.thread[row_order], np.arange(len(stacks.threads) + 1))
    title = metric.name or "samples"
    if metric.estimated:
        title += f" ({get_estimate_comment(metric)})"
    document = {
        "$schema": _SCHEMA_URL,
        "exporter": "proftools",
        "name": title,
        "shared": {
            "frames": [_OutputFrame(frame.name, frame.file, frame.line) for frame in frames]
        },
        EXTENSION_KEY: SpeedscopeExtension(
            metrics=encode_metrics([metric]),
            frames=structs.replace(encode_frames(frames), name=[], file=[], line=[]),
            threads=encode_threads([stacks.threads[thread_id] for thread_id in thread_ids]),
            lost=profile.lost_sample_count,
            truncated=profile.truncated,
        ),
    }
    # The large arrays are streamed, as the last key of their objects.
    out.write(encode_json(document).removesuffix(b"}") + b',"profiles":[')
    for thread_id in thread_ids:
        rows = row_order[thread_offsets[thread_id] : thread_offsets[thread_id + 1]]
        sampled_profile = {
            "type": "sampled",
            "name": _format_thread_name(stacks.threads[thread_id]) or title,
            "unit": metric.unit if metric.unit in _SUPPORTED_UNITS else "none",
            "startValue": 0,
            "endValue": totals[thread_id].item(),
            "weights": samples.weight[rows].tolist(),
        }
        out.write(b"\n" if thread_id == thread_ids[0] else b",\n")
        out.write(encode_json(sampled_profile).removesuffix(b"}") + b',"samples":[')
        _write_stacks(stacks, samples.stack[rows], index_texts, out)
        out.write(b"]}")
    out.write(b"]}\n")
    if profile.baseline_index is None:
        return []
    return ["speedscope cannot store a baseline, so it was omitted; write pprof to keep it"]


def _write_stacks(
    stacks: Stacks, stack_ids: IntArray, index_texts: IntArray, out: BinaryIO
) -> None:
    """Write the `stack_ids` of `stacks` to `out` as `[0,1],[0,2]`.

    `index_texts` is an object array with each frame's output index as bytes.
    """
    for start in range(0, len(stack_ids), _BLOCK_SAMPLES):
        block = stack_ids[start : start + _BLOCK_SAMPLES].tolist()
        text_by_stack = {}
        for stack_id in set(block):
            frame_ids = stacks.frame_ids[stacks.offsets[stack_id] : stacks.offsets[stack_id + 1]]
            text_by_stack[stack_id] = b",".join(index_texts[frame_ids].tolist())
        if start > 0:
            out.write(b",")
        out.write(b"[%b]" % b"],[".join(map(text_by_stack.__getitem__, block)))


def _format_thread_name(thread: Thread) -> str:
    """Return `NAME PID/TID`, omitting the parts that `thread` lacks."""
    ids = "/".join(str(number) for number in (thread.pid, thread.tid) if number is not None)
    return f"{thread.name or ''} {ids}".strip()
