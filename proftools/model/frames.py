"""Frames, which are the code locations that have costs, and the classification of their modules."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from proftools.arrays.interner import Interner

# native, kernel, jit: machine code in user space, in the kernel, or generated at run time
# other: interpreted code, or code of unknown origin
# marker: a label that is not code
# waiting: time off the CPU
# elided: callees that a filter removed
FrameKind = Literal["native", "kernel", "jit", "other", "marker", "waiting", "elided"]

KERNEL_MODULE = "[kernel.kallsyms]"


class Frame(NamedTuple):
    """A function, or a source line or an instruction within a function."""

    name: str
    module: str | None = None
    """The path of the executable or library. An inlined frame has the module of its caller."""
    kind: FrameKind = "native"
    inlined: bool = False
    is_symbolized: bool = True
    """False where no symbol was found and `name` is a placeholder such as `[libc.so.6]`."""
    file: str | None = None
    line: int | None = None
    address: int | None = None
    """Kept only on request. In an ELF file it is the address that objdump shows."""
    disambiguator: int = 0
    """Distinguishes functions with the same name and module, such as two static functions."""
    raw_name: str | None = None
    """The frame's text in folded input, with its annotation. It is written back unchanged."""


KERNEL_ENTRY = Frame("- - kernel - -", kind="marker")
TRUNCATED_ROOT = Frame("[cut]", kind="marker")
"""The outermost frame of a stack whose real root is missing."""
WAITING = Frame("[waiting]", kind="waiting")
"""The innermost frame of a sample that was taken off the CPU."""
NO_FRAMES = Frame("[no frames]", kind="marker")
"""The placeholder for an empty stack in formats that cannot write one."""


def get_base_name(path: str) -> str:
    """Return the last component of `path`, or `path` itself if it ends with a slash."""
    return path.rpartition("/")[2] or path


def make_unknown_frame(
    module: str | None, kind: FrameKind = "native", address: int | None = None
) -> Frame:
    """Return the frame for an address without a symbol, named after `module`: `[libc.so.6]`."""
    name = get_base_name(module) if module else "unknown"
    if not (name.startswith("[") and name.endswith("]")):
        name = f"[{name}]"
    return Frame(name, module, kind, is_symbolized=False, address=address)


def get_function_key(frame: Frame) -> tuple[str, str | None, int]:
    """Return the key that `frame` shares with all other frames of its function."""
    return frame.name, frame.module, frame.disambiguator


def group_functions(frames: Iterable[Frame]) -> tuple[list[Frame], list[int]]:
    """Return one representative frame per function, and the function index of each of `frames`.

    The representative is the first frame that is not inlined, if there is one.
    """
    function_ids: Interner[tuple[str, str | None, int]] = Interner()
    functions: list[Frame] = []
    function_by_frame = []
    for frame in frames:
        function = function_ids[get_function_key(frame)]
        if function == len(functions):
            functions.append(frame)
        elif functions[function].inlined and not frame.inlined:
            functions[function] = frame
        function_by_frame.append(function)
    return functions, function_by_frame


def intern_frame_lists(
    frame_lists: Iterable[Sequence[Frame]],
) -> tuple[list[Frame], list[list[int]]]:
    """Return the distinct frames in `frame_lists`, and each list as indices into them."""
    frame_ids: Interner[Frame] = Interner()
    id_lists = [[frame_ids[frame] for frame in frames] for frames in frame_lists]
    return list(frame_ids), id_lists


def deduplicate_frames(frames: Sequence[Frame]) -> tuple[list[Frame], list[int]]:
    """Return the distinct `frames`, and the new index of each original frame."""
    frame_ids: Interner[Frame] = Interner()
    new_indices = [frame_ids[frame] for frame in frames]
    return list(frame_ids), new_indices


_JIT_MODULE_PATTERN = r"(?:^|/)(?:perf-\d+\.map|jitted-\d+-\d+\.so)$|^\[JIT\]"
_KERNEL_MODULE_PATTERN = (
    r"(?:^|/)vmlinu[xz][^/]*$|\.ko(?:\.\w+)?$|^\[(?:guest\.)?kernel\.|^bpf_prog_"
)
# Any other bracketed name is a kernel module.
_USER_REGION_PATTERN = r"\[(?:vdso|vsyscall|vvar|heap|stack|anon|unknown|uprobes|vectors|sigpage)"
_PROFILER_FUNCTION_PATTERN = r"[._]*(?:gprof_)?(?:mcount|moncount|mcleanup)(?:_internal)?"
_ANONYMOUS_PREFIXES = (
    "//anon",
    "/dev/zero",
    "/anon_hugepage",
    "/SYSV",
    "/memfd:",
    "[heap",
    "[stack",
    "[anon",
)


def is_anonymous_mapping(path: str) -> bool:
    """Return whether the mapping `path` has no backing file, so it may contain JIT code."""
    return not path or path.startswith(_ANONYMOUS_PREFIXES)


@lru_cache(maxsize=4096)
def classify_module(module: str | None) -> FrameKind:
    """Return whether the path `module` contains `jit`, `kernel` or `native` code."""
    if not module:
        return "native"
    if re.search(_JIT_MODULE_PATTERN, module):
        return "jit"
    if re.search(_KERNEL_MODULE_PATTERN, module) or (
        module[0] == "[" and not re.match(_USER_REGION_PATTERN, module)
    ):
        return "kernel"
    return "native"


def is_profiler(name: str) -> bool:
    """Return whether `name` is a function of the `-pg` runtime, which static builds include."""
    return ("count" in name or "mcl" in name) and re.fullmatch(
        _PROFILER_FUNCTION_PATTERN, name
    ) is not None
