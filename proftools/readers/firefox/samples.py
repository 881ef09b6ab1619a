"""Conversion of the Firefox Profiler's sample tables to metrics."""

import numpy as np

from proftools.arrays.columns import make_constant_array
from proftools.arrays.types import IntArray, WeightArray
from proftools.formats.validation import check_length
from proftools.model.profile import Metric
from proftools.model.stacks import Samples
from proftools.model.units import get_conversion_factor, parse_unit
from proftools.readers.common.builder import convert_to_weights
from proftools.readers.common.profile_builder import ProfileBuilder
from proftools.readers.firefox.columns import convert_indices, convert_times
from proftools.readers.firefox.schema import Meta, ProcessedThread, SampleTable

_WEIGHT_TYPES = ("samples", "tracing-ms", "bytes")
_INTEGER_SUM_LIMIT = 2.0**62


class SampleConverter:
    """A converter that adds samples to `builder`. `stored_metric` is that of a file we wrote."""

    def __init__(self, builder: ProfileBuilder, meta: Meta, stored_metric: Metric | None) -> None:
        self._stored_metric = stored_metric
        self._has_times = meta.extension is None or meta.extension.has_times
        self._metric_by_weight_type = {
            "samples": builder.add_metric("samples", "samples"),
            "tracing-ms": builder.add_metric("time", "nanoseconds"),
            "bytes": builder.add_metric("bytes", "bytes"),
        }
        cpu_unit, _ = parse_unit(meta.sample_units.thread_cpu_delta if meta.sample_units else "")
        # Windows reports cycles of variable length.
        self._cpu_time = builder.add_metric("cpu", cpu_unit or "events")
        self._js_allocations = builder.add_metric("js-allocated", "bytes")
        self._native_allocations = builder.add_metric("native-allocated", "bytes")

    def add_thread(
        self, thread: ProcessedThread, thread_index: int, nodes: IntArray, json_path: str
    ) -> None:
        """Add the samples of `thread`, at `json_path`, whose stacks are the call tree `nodes`."""

        def make_samples(
            name: str, table: SampleTable, weights: WeightArray, counts: IntArray | None = None
        ) -> Samples:
            path, row_count = f"{json_path}.{name}", len(table.stack)
            check_length(f"the weights of {path}", weights, row_count)
            stacks = convert_indices(f"{path}.stack", table.stack, len(nodes))
            times = convert_times(path, table, row_count) if self._has_times else None
            threads = make_constant_array(thread_index, row_count)
            # Like the Firefox Profiler, omit the samples that have no stack.
            is_used = (stacks >= 0) & (weights > 0)
            rows = Samples(stacks, threads, weights, times, counts).take(is_used)
            return Samples(nodes[rows.stack], rows.thread, rows.weight, rows.time, rows.count)

        table = thread.samples
        if table.weight_type not in _WEIGHT_TYPES:
            raise ValueError(
                f"{json_path}.samples.weightType must be one of {', '.join(_WEIGHT_TYPES)}, "
                f"got {table.weight_type!r}"
            )
        weights = self._convert_weights(table, f"{json_path}.samples.weight")
        counts = None
        if table.weight_type == "samples" and weights.dtype.kind == "i":
            is_count = self._stored_metric is None or self._stored_metric.unit == "samples"
            counts = weights if is_count else None
        self._metric_by_weight_type[table.weight_type].add_samples(
            make_samples("samples", table, weights, counts)
        )
        if table.thread_cpu_delta:
            deltas = [max(0, delta or 0) for delta in table.thread_cpu_delta]
            weights = convert_to_weights(f"{json_path}.samples.threadCPUDelta", deltas)
            ones = make_constant_array(1, len(weights))
            self._cpu_time.add_samples(make_samples("samples", table, weights, ones))
        for name, allocations, metric in (
            ("jsAllocations", thread.js_allocations, self._js_allocations),
            ("nativeAllocations", thread.native_allocations, self._native_allocations),
        ):
            if allocations is not None and allocations.weight:
                # A negative size is a deallocation.
                sizes = [max(0, size) for size in allocations.weight]
                weights = convert_to_weights(f"{json_path}.{name}.weight", sizes)
                metric.add_samples(make_samples(name, allocations, weights))

    def _convert_weights(self, table: SampleTable, name: str) -> WeightArray:
        """Return the weights of `table`, the column `name`, in the unit of their metric."""
        weights: WeightArray = np.ones(len(table.stack), np.int64)
        if table.weight is not None:
            weights = convert_to_weights(name, table.weight)
        if table.weight_type != "tracing-ms":
            return weights
        unit = self._stored_metric.unit if self._stored_metric else "nanoseconds"
        scaled: WeightArray = weights * float(get_conversion_factor("seconds", unit) or 1) / 1000
        # Milliseconds are decimal fractions, so integer weights return with a rounding error.
        integers: WeightArray = np.rint(scaled)
        is_integral = self._stored_metric is None or np.allclose(scaled, integers, 1e-14, 0)
        if is_integral and integers.sum() < _INTEGER_SUM_LIMIT:
            return integers.astype(np.int64)
        return scaled
