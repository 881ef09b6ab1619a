"""Conversion of a chunk's stack traces, methods and threads."""

import re
from functools import cache

from proftools import limits
from proftools.model.frames import (
    KERNEL_MODULE,
    TRUNCATED_ROOT,
    Frame,
    make_unknown_frame,
)
from proftools.model.stacks import Label, Thread
from proftools.readers.common.byte_cursor import ByteCursor
from proftools.readers.common.call_tree import ROOT_NODE
from proftools.readers.common.profile_builder import ProfileBuilder
from proftools.readers.jfr.chunk import Chunk
from proftools.readers.jfr.values import Record

THREAD_TYPE = "java.lang.Thread"

_PRIMITIVE_NAMES = frozendict(
    B="byte", C="char", D="double", F="float", I="int", J="long", S="short", Z="boolean"
)
_TYPE_DESCRIPTOR = re.compile(r"(\[*+)(?:L([^;]*+);?|([BCDFIJSZ]))|\[++")
# The counter and address of a generated class differ in each run: App$$Lambda$76+0x7fed2004/3708.
_GENERATED_SUFFIX = re.compile(r"(?<=\$\$Lambda)[$+/.].*|[+/.]0x[\da-f]{8,}.*|/\d++$")
# async-profiler gives this descriptor to functions that are not Java methods.
_NATIVE_DESCRIPTOR = "()L;"
# async-profiler's replacements for the allocator would hide the function that called it.
_ALLOCATION_HOOKS = frozenset(
    f"{name}_hook" for name in ("malloc", "calloc", "realloc", "posix_memalign", "aligned_alloc")
)
_INT_MASK = 0xFFFF_FFFF
_INT_LIMIT = 1 << 31


class ConstantResolver:
    """An adapter from the constant keys of `chunk` to the nodes and threads of `builder`."""

    def __init__(self, chunk: Chunk, builder: ProfileBuilder, *, keep_lines: bool) -> None:
        self._chunk = chunk
        self._builder = builder
        self._keep_lines = keep_lines
        self._hook_frame_ids: set[int] = set()
        self._get_frame_id = cache(self._intern_encoded_frame)
        self._get_method_frame = cache(self._make_method_frame)
        self.get_node = cache(self._add_stack_trace)
        """Returns the node of a stack trace key, or `ROOT_NODE` if the key is undefined."""

    def _add_stack_trace(self, key: int) -> int:
        trace = self._chunk.get_constant("jdk.types.StackTrace", key)
        frames = trace.get("frames", [])
        if not isinstance(frames, list) or not all(isinstance(f, bytes) for f in frames[:1]):
            raise ValueError(f"stack trace {key} must have an array of frames with integer fields")
        if len(frames) > limits.MAX_STACK_DEPTH:
            raise ValueError(f"a stack exceeds the limit of {limits.MAX_STACK_DEPTH:,} frames")
        root = self._builder.add_stack([TRUNCATED_ROOT]) if trace.get("truncated") else ROOT_NODE
        frame_ids = list(map(self._get_frame_id, reversed(frames)))
        if frame_ids and frame_ids[-1] in self._hook_frame_ids:
            del frame_ids[-1]
        return self._builder.tree.add_stack(frame_ids, root)

    def _intern_encoded_frame(self, data: bytes) -> int:
        fields: Record = self._chunk.schema.read_value(ByteCursor(data), "jdk.types.StackFrame")
        frame_type = self._chunk.get_text(fields.get("type"), "jdk.types.FrameType")
        frame = self._get_method_frame(fields["method"], frame_type)
        line = fields.get("lineNumber", 0) & _INT_MASK
        if self._keep_lines and frame.file and 0 < line < _INT_LIMIT:
            frame = frame._replace(line=line)
        frame_id = self._builder.intern_frame(frame)
        if frame.name in _ALLOCATION_HOOKS and "asyncProfiler" in (frame.module or ""):
            self._hook_frame_ids.add(frame_id)
        return frame_id

    def _make_method_frame(self, key: int, frame_type: str) -> Frame:
        """Return the frame of method `key`, which is the same at every compilation tier."""
        method = self._chunk.get_constant("jdk.types.Method", key)
        name = self._get_symbol(method, "name")
        descriptor = self._get_symbol(method, "descriptor")
        owner = self._get_class_symbol(method.get("type"))
        if not name:
            return make_unknown_frame(None, "other")
        if frame_type == "Kernel":
            return Frame(name.removesuffix("_[k]"), KERNEL_MODULE, "kernel")
        if descriptor in ("", _NATIVE_DESCRIPTOR) or not owner:
            return Frame(name, owner or None)
        class_name = format_class_name(owner)
        parameters = ", ".join(
            _format_type(match).rpartition(".")[2]
            for match in _TYPE_DESCRIPTOR.finditer(descriptor.partition(")")[0])
        )
        # JFR does not store source files. Java requires this path for public classes.
        file = class_name.partition("$")[0].replace(".", "/") + ".java"
        return Frame(f"{class_name}.{name}({parameters})", kind="jit", file=file)

    def _get_symbol(self, constant: Record, field_name: str) -> str:
        return self._chunk.get_text(constant.get(field_name), "jdk.types.Symbol")

    def _get_class_symbol(self, key: object) -> str:
        return self._get_symbol(self._chunk.get_constant("java.lang.Class", key), "name")

    def intern_thread(self, thread_key: int, class_key: int) -> int:
        """Return the index of thread `thread_key`, with class `class_key` as a label if defined."""
        chunk = self._chunk
        thread = chunk.get_constant(THREAD_TYPE, thread_key)
        name = chunk.get_text(thread.get("javaName")) or chunk.get_text(thread.get("osName"))
        # A virtual thread has no id in the operating system.
        tid = thread.get("osThreadId")
        if not isinstance(tid, int) or not 0 < tid < _INT_LIMIT:
            tid = None
        class_name = format_class_name(self._get_class_symbol(class_key))
        labels = (Label("class", class_name),) if class_name else ()
        return self._builder.intern_thread(Thread(name or None, tid=tid, labels=labels))


def format_class_name(symbol: str) -> str:
    """Convert `symbol` to source syntax: `[Ljava/lang/String;` gives `java.lang.String[]`."""
    if symbol.startswith("[") and (match := _TYPE_DESCRIPTOR.fullmatch(symbol)):
        return _format_type(match)
    return _GENERATED_SUFFIX.sub("", symbol).replace("/", ".")


def _format_type(match: re.Match[str]) -> str:
    dimensions, class_symbol, primitive = match.groups("")
    name = _PRIMITIVE_NAMES.get(primitive) or _GENERATED_SUFFIX.sub("", class_symbol)
    return name.replace("/", ".") + "[]" * len(dimensions)
