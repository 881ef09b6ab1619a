"""Sizes past which input is refused. docs/limits.md lists them."""

MAX_LINE_BYTES = 64 << 20
MAX_STACK_DEPTH = 1_000_000
# The frames of all stacks together, where they are worked out and not listed in the input.
MAX_ESTIMATED_FRAMES = 15_000_000
# Formats that are parsed whole, not streamed, after unpacking.
MAX_BUFFERED_INPUT_BYTES = 1 << 30
MAX_NESTED_ENCODINGS = 4
# A small tree, or a few inlined locations, can stand for a vast number of frames in stacks.
MAX_EXPANDED_FRAMES = 100_000_000
MAX_CALLGRIND_EVENTS = 256
MAX_PERF_EVENTS = 1 << 16
# Above this count, pprof strings must be mostly distinct, and labels within the next limit.
PPROF_UNCHECKED_ENTRIES = 500_000
PPROF_LABELS_PER_SAMPLE = 100
MAX_JFR_NESTING = 32
MAX_PYTHON_SAMPLES = 50_000_000
MAX_PERF_SECTION_BYTES = 64 << 20
MAX_SYSCAP_FILE_BYTES = 256 << 20
"""The most that one embedded file may unpack to."""
MAX_SYSCAP_GENERATED_SAMPLES = 20_000_000
"""The most samples that are made from weights. The format has to repeat a stack for each."""
# A small file could otherwise ask for one long run of frames in many places.
MAX_SYSCAP_FRAMES_PER_BLOCK = 1 << 25
SYSCAP_BLOCK_ENTRIES = 1 << 18
MAX_LAYOUT_NODES = 10_000
MAX_LAYOUT_EDGES = 20_000
LAYOUT_TIMEOUT_SECONDS = 60
MIN_CHART_INCHES = (3, 2)
MAX_CHART_INCHES = 200
MIN_CHART_DPI = 30
MAX_CHART_DPI = 1200
MAX_CHART_BARS = 200
MAX_CHART_SERIES = 24
# GitHub accepts 65,536 characters in a comment.
MAX_MARKDOWN_BYTES = 60_000
MAX_PNG_PIXELS = 100_000_000
MAX_PNG_SIDE_PIXELS = 65_000
MAX_EXTRACTED_BYTES = 8 << 30
MAX_ARCHIVE_MEMBERS = 100_000
MAX_ARCHIVE_DEPTH = 3
# tarfile holds a long name or a pax header in memory, whatever size it claims.
MAX_TAR_HEADER_BYTES = 1 << 20
MAX_REMOTE_JOB_BYTES = 1 << 30
SCHEDULER_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 60
MAX_SAMPLING_FREQUENCY = 50_000
# A perf record holds at most 64 KiB, with the kernel's frames and the registers.
MAX_STACK_COPY_BYTES = 62 << 10
BINUTILS_TIMEOUT_SECONDS = 600
# The page holds 32 bytes for each node, and visits them all for each selection.
MAX_REPORT_TREE_NODES = 3_000_000
MAX_REPORT_SAMPLES = 1_000_000
MAX_REPORT_MARKS = 5000
MAX_REPORT_SOURCE_BYTES = 16 << 20
MAX_REPORT_DISASSEMBLIES = 50
MAX_SOURCE_FILE_BYTES = 64 << 20
MAX_MINI_DEBUG_INFO_BYTES = 1 << 28
# Demanglers recurse, and their output can grow much faster than their input.
MAX_MANGLED_NAME_LENGTH = 4096
