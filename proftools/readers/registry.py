"""The table of input formats. A new format needs only its reader and an entry here."""

from collections.abc import Callable
from typing import NamedTuple

from proftools.errors import InputError, NotAProfileError, UsageError
from proftools.model.profile import ProfileData
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.detection import (
    HEAD_SIZES,
    Signature,
    UnsupportedInput,
    extract_complete_lines,
    find_format_name,
    iterate_matches,
)
from proftools.readers.unsupported import UNSUPPORTED_BINARY_PROFILES, UNSUPPORTED_TEXT_PROFILES
lazy from proftools.readers.bcc import read_bcc
lazy from proftools.readers.bpftrace import read_bpftrace
lazy from proftools.readers.callgrind.reader import read_callgrind
lazy from proftools.readers.cpuprofile import read_cpuprofile
lazy from proftools.readers.dtrace import read_dtrace
lazy from proftools.readers.firefox.reader import read_firefox
lazy from proftools.readers.folded.reader import read_folded, read_single_count
lazy from proftools.readers.gmon.reader import read_gmon
lazy from proftools.readers.gprof.reader import read_gprof
lazy from proftools.readers.gprof2dot_json import read_gprof2dot_json
lazy from proftools.readers.heapprofile import read_heapprofile
lazy from proftools.readers.heaptrack.reader import read_heaptrack
lazy from proftools.readers.jfr.reader import read_jfr
lazy from proftools.readers.legacy_pprof.cpu import read_gperftools_cpu
lazy from proftools.readers.legacy_pprof.heap import read_heap_dump
lazy from proftools.readers.macos_sample import read_macos_sample
lazy from proftools.readers.perf_data.reader import read_perf_data
lazy from proftools.readers.perf_report.reader import read_perf_report
lazy from proftools.readers.perf_script.reader import read_perf_script
lazy from proftools.readers.pprof import read_pprof
lazy from proftools.readers.pstats.reader import read_pstats
lazy from proftools.readers.python_sampling import read_python_sampling
lazy from proftools.readers.speedscope import read_speedscope
lazy from proftools.readers.syscap.reader import read_syscap
lazy from proftools.readers.sysprof_xml import read_sysprof_xml
lazy from proftools.readers.trace_events.reader import read_trace_events
lazy from proftools.readers.valgrind.dhat import read_dhat
lazy from proftools.readers.valgrind.massif import read_massif
lazy from proftools.readers.xctrace import read_xctrace

# `ReadOptions.quick_lines` looks up source lines only for inputs up to this size.
_MAX_QUICK_LOOKUP_BYTES = 16 << 20
# Formats that gprof2dot reads and proftools does not.
_UNSUPPORTED_FORMAT_NAMES = ("axe", "hprof", "sleepy", "xperf")
# The start of a JSON document, below at most three lines of other text.
_JSON_START = rb'\A(?>(?:[^\r\n]{0,200}+[\r\n]++){0,3}?\s*+(?=\{\s*+"|\[\s*+\{))'
_VARINT = rb"[\x80-\xff]{0,9}[\0-\x7f]"


class InputFormat(NamedTuple):
    """A format that proftools reads: its reader, its signature and the options that it supports."""

    name: str
    get_reader: Callable[[], Callable[[InputStream, ReadOptions], ProfileData]]
    """Returns the reader. The call imports it, so that unused readers cost no start-up time."""
    signature: Signature
    aliases: tuple[str, ...] = ()
    looks_up_lines: bool = False
    """Source lines come from the binaries' debug information, which is slow."""
    uses_symbolizer: bool = False
    """The reader resolves addresses to names, so `symbol_dirs` and `sysroot` apply."""
    supports_inline: bool = False
    """The reader can look up inlined frames in debug information."""
    stores_addresses: bool = False
    """The format stores the address of each frame, so `addresses` applies."""

    def read(self, source: InputStream, options: ReadOptions) -> ProfileData:
        """Read `source` in this format. If that fails, the error names its actual format."""
        is_small = source.size is not None and source.size <= _MAX_QUICK_LOOKUP_BYTES
        if options.quick_lines and (is_small or not self.looks_up_lines):
            options = options._replace(lines=True)
        head = source.peek(HEAD_SIZES[0])
        try:
            return self.get_reader()(source, options)
        except InputError:
            self._reject_other_format(source, head)
            raise

    def _reject_other_format(self, source: InputStream, head: bytes) -> None:
        """Raise InputError if `head`, the start of `source`, is in another known format."""
        lines = extract_complete_lines(head, HEAD_SIZES[0])
        matches: list[InputFormat | UnsupportedInput] = list(
            iterate_matches(INPUT_FORMATS, head, lines)
        )
        expected_name = "folded" if self.name == "collapse" else self.name
        names = [match.name for match in matches if isinstance(match, InputFormat)]
        if not matches or expected_name in names:
            return
        actual = matches[0]
        if isinstance(actual, UnsupportedInput):
            raise source.make_error(actual.advice) from None
        raise source.make_error(
            f"is in the {actual.name} format, not {self.name}; omit -f, or use -f {actual.name}"
        ) from None


# The first matching entry is used, so the least specific signatures come last.
INPUT_FORMATS: tuple[InputFormat | UnsupportedInput, ...] = (
    InputFormat(
        "perf-data",
        lambda: read_perf_data,
        Signature((b"PERFILE2", b"2ELIFREP", b"PERFFILE")),
        looks_up_lines=True,
        uses_symbolizer=True,
        supports_inline=True,
        stores_addresses=True,
    ),
    InputFormat(
        "syscap",
        lambda: read_syscap,
        Signature((b"\x5e\x97\xca\xfd", b"\xfd\xca\x97\x5e")),
        looks_up_lines=True,
        uses_symbolizer=True,
        supports_inline=True,
        stores_addresses=True,
    ),
    # The old BSD layout has no magic number. It is assumed if an executable was named.
    InputFormat(
        "gmon",
        lambda: read_gmon,
        Signature(
            (b"gmon\0", b"gmon\x01", b"y\x18\x05\0", b"\0\x05\x18y"),
            rb"(?s)\A(?:gmon[\0\x01]|.{12}(?:.{8})?(?:y\x18\x05\0|\0\x05\x18y))",
        ),
        uses_symbolizer=True,
        stores_addresses=True,
    ),
    UnsupportedInput(
        Signature((b"\x7fELF",)),
        "is an executable, not a profile; name its gmon.out too, or run: prof-record -- PROGRAM",
    ),
    InputFormat("jfr", lambda: read_jfr, Signature((b"FLR\0",), rb"\AFLR\0")),
    InputFormat(
        "python-sampling",
        lambda: read_python_sampling,
        Signature((b"HCAT", b"TACH"), rb"(?s)\A(?:HCAT.\0\0\0|TACH\0\0\0)"),
    ),
    *UNSUPPORTED_BINARY_PROFILES,
    UnsupportedInput(
        Signature((b"PK\x03\x04", b"ustar"), rb"(?s)\A(?:PK\x03\x04|.{257}ustar(?:\0|  \0))"),
        "is an archive; convert its contents with: prof-convert ARCHIVE --out-dir DIRECTORY",
    ),
    UnsupportedInput(
        Signature(
            (b"\x89PNG", b"%PDF", b"<svg", b"<!", b"digraph"),
            rb"\A\s*+(?:\x89PNG|%PDF|(?:<\?xml[^>]*+>\s*+)?<(?:svg|!(?i:doctype (?:svg|html)))"
            rb"|digraph\b[^;{\n]*+\s*+\{)",
        ),
        "is an image or a report, not a profile; pass the profile that it was made from",
    ),
    InputFormat(
        "gperftools-cpu",
        lambda: read_gperftools_cpu,
        # The words 0, 3 and 0, of 64 or 32 bits in either byte order.
        Signature(
            (
                bytes(8) + b"\x03" + bytes(15),
                bytes(15) + b"\x03" + bytes(8),
                bytes(4) + b"\x03" + bytes(7),
                bytes(7) + b"\x03" + bytes(4),
            )
        ),
        looks_up_lines=True,
        uses_symbolizer=True,
        supports_inline=True,
        stores_addresses=True,
    ),
    # A marshaled dictionary whose first key is a 3-tuple, or the marker of a sampled profile.
    InputFormat(
        "pstats",
        lambda: read_pstats,
        Signature(
            (b"\x03", b"__sampled__"),
            rb"(?s)\A[{\xfb](?:[)\xa9](?:\x03|\x01.\x0b__sampled__)|[(\xa8]\x03\0\0\0)",
        ),
    ),
    InputFormat(
        "pprof",
        lambda: read_pprof,
        # There is no magic number: some varint fields, then a message or the empty first string.
        Signature(
            (b"\x08", b"\x12", b"2\0"),
            rb"\A(?:[8@HP`p]%b){0,6}+(?:[\nZ][\x02-\x16]\x08|2\0"
            rb"|[\x1a\x22*]%b\x08|\x12%b[\x08\n\x12])" % (_VARINT, _VARINT, _VARINT),
        ),
        uses_symbolizer=True,
        stores_addresses=True,
    ),
    InputFormat(
        "heaptrack",
        lambda: read_heaptrack,
        # The versions, then the command, the executable, the page size or the first string.
        Signature(
            (b"v ",),
            rb"(?m)^v [\da-f]{5,6}(?: [\da-f]{1,2})?\s++(?:[XxIsS] |A\s)",
            complete_lines=True,
        ),
        supports_inline=True,
    ),
    InputFormat(
        "massif",
        lambda: read_massif,
        Signature(
            (b"time_unit:",), rb"(?m)^[ \t]*+time_unit:[ \t]++\w++\s++#-----", complete_lines=True
        ),
        supports_inline=True,
    ),
    InputFormat(
        "dhat",
        lambda: read_dhat,
        Signature((b'"dhatFileVersion"',), _JSON_START + rb'(?s:.*?)"dhatFileVersion"\s*+:'),
        supports_inline=True,
    ),
    InputFormat(
        "jemalloc",
        lambda: read_heap_dump,
        Signature((b"heap_v2/",), rb"(?m)^[ \t]*+heap_v2/\d++\s++t\*:", complete_lines=True),
        looks_up_lines=True,
        uses_symbolizer=True,
        supports_inline=True,
        stores_addresses=True,
    ),
    InputFormat(
        "gperftools-heap",
        lambda: read_heap_dump,
        Signature(
            (b"heap profile:",),
            rb"(?m)^[ \t]*+heap profile:[\s\d:\[\]]++@\s++"
            rb"(?:heapprofile|heapz?_v2/|growth|fragmentation)",
            complete_lines=True,
        ),
        looks_up_lines=True,
        uses_symbolizer=True,
        supports_inline=True,
        stores_addresses=True,
    ),
    InputFormat(
        "speedscope",
        lambda: read_speedscope,
        Signature(
            (b'"$schema"', b'"shared"', b'"sampled"', b'"evented"'),
            rb'"\$schema"\s*+:\s*+"https?:[\\/]++www\.speedscope\.app'
            rb'|"shared"\s*+:\s*+\{\s*+"frames"|"type"\s*+:\s*+"(?:sampled|evented)"',
        ),
    ),
    InputFormat(
        "firefox",
        lambda: read_firefox,
        Signature(
            (b'"preprocessedProfileVersion"', b'"stackTable"', b'"schema"', b"breakpadId"),
            _JSON_START
            + rb'(?s:.*?)"(?:(?:preprocessedProfileVersion|stackTable|breakpadId)\\?"\s*+:'
            rb'|schema"\s*+:\s*+\{\s*+"stack"\s*+:\s*+\d)',
        ),
        looks_up_lines=True,
        uses_symbolizer=True,
        supports_inline=True,
        stores_addresses=True,
    ),
    # A trace can contain V8 profiles, so it is tested first.
    InputFormat(
        "trace-event",
        lambda: read_trace_events,
        Signature(
            (b'"traceEvents"', b'"ph"'),
            _JSON_START + rb'(?s:.*?)"(?:traceEvents"\s*+:\s*+\[|ph"\s*+:\s*+"[A-Za-z]")',
        ),
    ),
    InputFormat(
        "cpuprofile",
        lambda: read_cpuprofile,
        # A node in the current or the older layout. In a .heapprofile, `head` has a `callFrame`.
        Signature(
            (b'"nodes"', b'"head"'),
            _JSON_START + rb'(?s:.*?)"(?:nodes"\s*+:\s*+\[\s*+\{[^{}]{0,65536}?"callFrame"'
            rb'|head"\s*+:\s*+\{[^{}]{0,4096}?"hitCount")',
        ),
    ),
    InputFormat(
        "heapprofile",
        lambda: read_heapprofile,
        Signature(
            (b'"selfSize"',), _JSON_START + rb'(?>(?s:.*?)"head"\s*+:\s*+\{)(?s:.*?)"selfSize"\s*+:'
        ),
    ),
    InputFormat(
        "json",
        lambda: read_gprof2dot_json,
        Signature(
            (b'"callchain"', b'"costs"'),
            rb'"callchain"\s*+:\s*+\[\s*+\d|"costs"\s*+:\s*+\[\s*+\{\s*+"(?:description|unit)"',
        ),
    ),
    InputFormat(
        "sysprof",
        lambda: read_sysprof_xml,
        Signature((b"<profile>",), rb"<profile>\s*+<(?:size|call_tree|objects)>"),
    ),
    InputFormat(
        "callgrind",
        lambda: read_callgrind,
        Signature(
            (b"events:", b"# callgrind format"),
            rb"(?ms)^# callgrind format\s|\A(?>.*?^[ \t]*+events:).*?^[ \t]*+(?:fn=|totals:)",
            complete_lines=True,
        ),
        aliases=("cachegrind",),
    ),
    InputFormat(
        "bpftrace",
        lambda: read_bpftrace,
        # A map's key that continues on the next line.
        Signature((b"@",), rb"(?m)^[ \t]*+@\w*+\[(?:[^\n]*,)?[ \t\r]*+\n", complete_lines=True),
        stores_addresses=True,
    ),
    InputFormat(
        "dtrace",
        lambda: read_dtrace,
        # A frame above a line that holds a count, alone or after other keys.
        Signature(
            (b"`", b"  0x"),
            rb"(?m)^[ \t]*+(?:[^\n`]++(?<! )`[^\s`][^\n`]*+|0x[\da-f]++[ \t\r]*+)"
            rb"\n(?:\s*+|  [^\n`]*?[ \t]{2})\d++[ \t\r]*+$",
            complete_lines=True,
        ),
        stores_addresses=True,
    ),
    InputFormat(
        "gprof",
        lambda: read_gprof,
        Signature(
            (b"self", b"granularity: ", b"Flat profile:", b"] "),
            rb"cumulative ++self\b|index ++% *+(?:time ++)?self\b|granularity: |Flat profile:"
            rb"|\n *+\[\d++\] ++\d++[.,]\d++ ++\d++[.,]\d\d ++\d++[.,]\d\d ",
            allows_color=True,
        ),
        aliases=("prof",),
    ),
    UnsupportedInput(
        Signature((b"Performance counter",), rb"Performance counter stats for"),
        "is perf stat text, which has no stacks; run: perf record -g PROGRAM, then perf script",
    ),
    InputFormat(
        "perf-report",
        lambda: read_perf_report,
        # The column names, or a row: percentages, other columns, and [.] or [k] before the symbol.
        Signature(
            (b"% ", b"%\t", b"%\xc2\xa0", b"%\x1b", b" Overhead ", b" Children "),
            rb"(?m)^# ++(?:Overhead|Children) ++\w"
            rb"|^[+-]?[ \t\xc2\xa0]*+\d{1,3}[.,]\d\d%[ \t\xc2][^\n;]{0,200}?\[[.k]\] \S",
            complete_lines=True,
            allows_color=True,
        ),
    ),
    InputFormat(
        "macos-sample",
        lambda: read_macos_sample,
        Signature(
            (b"Analysis of sampling ", b"Call graph:"),
            rb"(?m)^Analysis of sampling .{1,256} \(pid \d|^Call graph:\s++\d++ Thread_",
        ),
    ),
    InputFormat(
        "xctrace",
        lambda: read_xctrace,
        Signature((b"<trace-query-result>",), rb"<trace-query-result>"),
        stores_addresses=True,
    ),
    InputFormat(
        "bcc",
        lambda: read_bcc,
        # The line with a task's name and id, above its count.
        Signature(
            (b" - ", b"\t-"),
            rb"(?m)^[ \t]++-[ \t]++[^\n]{1,64} \(\d++\)\s++\d++[ \t\r]*+$",
            complete_lines=True,
        ),
    ),
    *UNSUPPORTED_TEXT_PROFILES,
    UnsupportedInput(
        Signature(
            (b"-----------+---", b"flat%", b"ROUTINE ====", b"PeriodType: ", b" profile: "),
            rb"(?m)^-{11}\+-{55}\s|^[ \t]*+flat\s++flat%\s++sum%|^ROUTINE ={24} "
            rb"|^PeriodType: .*+\nPeriod: |^\w++ profile: (?:total \d|\s*+\d++: ++\d++ \[)",
        ),
        "is pprof text, which is not read; pass the binary profile, or write one with: "
        "go tool pprof -proto PROFILE",
        is_profile=True,
    ),
    InputFormat(
        "perf",
        lambda: read_perf_script,
        # A timestamp, a frame in a stack, or an event name without a timestamp.
        Signature(
            (b":", b"\t"),
            rb"(?m)^(?:[^;\n]{0,64}(?:;[^;\n]{0,16})?[ \t]\d++\.\d{6}(?:\d{3})?:(?:[ \t]|\r?$)"
            rb"|\t(?=[ \da-f]{16}(?:[ \t]|\r?$)) *+[\da-f]++(?:[ \t]|\r?$)"
            rb"|[^;\n]{0,64}[ \t](?:cpu-clock|task-clock|cycles)(?::\w++)?:(?:[ \t]|\r?$))",
            complete_lines=True,
        ),
        supports_inline=True,
        stores_addresses=True,
    ),
    InputFormat(
        "perf",
        lambda: read_perf_script,
        # A frame with its library, or an address, which perf pads with spaces and never with zeros.
        # Other text has a few such lines by chance.
        Signature(
            (b" (", b"  ", b" ffff"),
            rb"(?m)^(?:(?>[^;\n]{0,80}?\b[\da-f]++[ \t])(?>[^\n]*? \([/\[])[^\n]*\)[ \t\r]*+$"
            rb"|(?>[^;\n]{0,80}? (?=[ \da-f]{16}(?: |\r?$)) *+(?!0)"
            rb"(?:[\da-f]{4,}+ [^\s\d]|[\da-f]{12,}+\r?$))[^;\n]*+$)",
            complete_lines=True,
            min_fraction=0.25,
        ),
        supports_inline=True,
        stores_addresses=True,
    ),
    InputFormat(
        "folded",
        lambda: read_folded,
        # A stack with a count, unless in a script or JSON; or only lines with counts.
        # Comments are not evidence, because perf's header can be longer than the inspected head.
        Signature(
            (b" ", b"\t"),
            rb'(?m)\A(?!#!)(?s:.*?)^(?!# )[^\0\n;]++;[^\0\n]*(?<!":)[ \t]\d++(?:[.,]\d*+)?'
            rb"(?:[eE][-+]?\d++)?[ \t\r]*+$"
            rb"|\A(?=(?s:.*?)^(?!#\s)[ \t]*+\S)"
            rb"(?:(?:#[^\n]*+|[^\0\n]*[^\s\0][ \t]++\d++(?:\.\d*+)?|)[ \t\r]*+(?:\n|\Z))++\Z",
            complete_lines=True,
        ),
    ),
    # This format is never detected. It is selected only by name.
    InputFormat("collapse", lambda: read_single_count, Signature(())),
)


def list_input_formats() -> list[str]:
    """Return the name of each input format, in the order of detection."""
    names = (entry.name for entry in INPUT_FORMATS if isinstance(entry, InputFormat))
    return list(dict.fromkeys(names))


def get_input_format(name: str) -> InputFormat:
    """Return the format whose name or alias is `name`, or raise UsageError."""
    for entry in INPUT_FORMATS:
        if isinstance(entry, InputFormat) and name in (entry.name, *entry.aliases):
            return entry
    problem = "is not supported" if name in _UNSUPPORTED_FORMAT_NAMES else "is unknown"
    raise UsageError(
        f"the input format {name} {problem}; choose from {', '.join(list_input_formats())}"
    )


def detect_format(source: InputStream, *, discovered: bool = False) -> InputFormat:
    """Detect the format of `source` from its content, or raise NotAProfileError.

    `discovered` means that it was found in a directory or an archive, not named by the user.
    Folded text, which has no header, then needs stronger evidence.
    """
    name = find_format_name(source, INPUT_FORMATS, discovered=discovered)
    if name is None:
        raise NotAProfileError(
            f"{source.name} is not a profile in a known format; pass the output of perf script "
            f"or gprof, or name its format with -f ({', '.join(list_input_formats())})"
        )
    return get_input_format(name)
