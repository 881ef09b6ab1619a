"""Profile formats that proftools recognizes but does not read, and how to convert each."""

from proftools.readers.detection import Signature, UnsupportedInput


def _describe_format(
    name: str, advice: str, substring: bytes, pattern: bytes, min_fraction: float = 0
) -> UnsupportedInput:
    """Describe the format `name`, whose files contain `substring` and match `pattern`."""
    signature = Signature((substring,), b"(?m)" + pattern, min_fraction=min_fraction)
    return UnsupportedInput(signature, f"is {name}, which is not read; {advice}", is_profile=True)


def _suggest_script(script: str) -> str:
    return f"convert it with: {script} FILE > FILE.folded"


# Formats with a magic number. They are tested before the archives and the formats that are read.
UNSUPPORTED_BINARY_PROFILES = (
    _describe_format(
        "Austin's binary output",
        "convert it with: mojo2austin FILE FILE.folded",
        b"MOJ",
        rb"\AMOJ[\x01-\x09]",
    ),
    _describe_format(
        "a Very Sleepy capture",
        "draw it with: gprof2dot -f sleepy FILE",
        b"PK\x03\x04",
        rb"(?s)\APK\x03\x04.{26}(?:Stats|IPCounts|Callstacks|Symbols|Version [^\0]{1,32})\.?txt",
    ),
    _describe_format(
        "a simpleperf report in protobuf",
        "convert its perf.data with: report_sample.py > FILE.txt",
        b"SIMPLEPERF",
        rb"\ASIMPLEPERF",
    ),
    _describe_format(
        "the binary JSLB container of the Firefox Profiler",
        "save the profile as .json or .json.gz instead",
        b"JSLB",
        rb"\A\xdc\xdfJSLB",
    ),
    _describe_format(
        "a .NET trace",
        "convert it with: dotnet-trace convert --format speedscope FILE",
        b"Nettrace",
        rb"\ANettrace",
    ),
    _describe_format(
        "an HPROF profile or heap dump",
        "record with JFR: java -XX:StartFlightRecording=filename=app.jfr",
        b"JAVA PROFILE ",
        rb"\AJAVA PROFILE \d",
    ),
)

# Text formats. They are tested before perf script text and folded text, which they can resemble.
UNSUPPORTED_TEXT_PROFILES = (
    _describe_format(
        "a series of gdb backtraces",
        _suggest_script("stackcollapse-gdb.pl"),
        b"Thread ",
        rb"^Thread \d++ \(.{1,200}\):\r?\n#0  ",
    ),
    _describe_format(
        "the output of eu-stack",
        _suggest_script("stackcollapse-elfutils.pl"),
        b"TID ",
        rb"^TID \d++:\r?\n#0 ++0x",
    ),
    _describe_format(
        "a jstack thread dump",
        _suggest_script("stackcollapse-jstack.pl"),
        b"java.lang.Thread.State: ",
        rb"^ ++java\.lang\.Thread\.State: [A-Z]",
    ),
    _describe_format(
        "an IBM Java core file",
        _suggest_script("stackcollapse-ibmjava.pl"),
        b"XM",
        rb"^\s?\dXM(?:THDINFO|THREADINFO)\s",
    ),
    _describe_format(
        "a log of Java exceptions",
        _suggest_script("stackcollapse-java-exceptions.pl"),
        b"at ",
        rb"^[ \t]++at [\w$./<>]++\([^()\n]*+\)\r?$",
        min_fraction=0.25,
    ),
    _describe_format(
        "the output of lightweight-java-profiler",
        _suggest_script("stackcollapse-ljp.awk"),
        b".java:",
        rb"^ *+\d++ \d++\s++[\w$.<>]++\([\w$]++\.java:-?\d++\)\r?$",
    ),
    _describe_format(
        "a series of Python faulthandler tracebacks",
        _suggest_script("stackcollapse-faulthandler.pl"),
        b"(most recent call first):",
        rb"^(?:Thread|Current thread) 0x[\da-f]++ .{0,80}\(most recent call first\):",
    ),
    _describe_format(
        "a call tree copied from Instruments",
        _suggest_script("stackcollapse-instruments.pl"),
        b"Symbol Name",
        rb"^(?:Weight|Running Time|Bytes Used)\t.{0,80}Symbol Name",
    ),
    _describe_format(
        "a Visual Studio call tree",
        _suggest_script("stackcollapse-vsprof.pl"),
        b"Level,Function Name,",
        rb"^Level,Function Name,",
    ),
    _describe_format(
        "a VTune memory report",
        _suggest_script("stackcollapse-vtune-mc.pl"),
        b"Function Stack,Allocation",
        rb"^Function Stack,Allocation",
    ),
    _describe_format(
        "a VTune top-down report",
        _suggest_script("stackcollapse-vtune.pl"),
        b"Function Stack,",
        rb"^Function Stack,",
    ),
    _describe_format(
        "a VTune gprof-cc report",
        "export it with -R top-down -format csv, and run stackcollapse-vtune.pl",
        b"CPU Time:",
        rb"^Index ++% CPU Time:Total",
    ),
    _describe_format(
        "the output of SystemTap",
        _suggest_script("stackcollapse-stap.pl"),
        b" : ",
        rb"^ ?0x[\da-f]++ : [^\s+]++\+0x[\da-f]++/0x",
    ),
    _describe_format(
        "a pmcstat call graph",
        _suggest_script("stackcollapse-pmc.pl"),
        b" samples]",
        rb"^@ \S++ \[\d++ samples\]",
    ),
    _describe_format(
        "the output of AIX's procstack",
        _suggest_script("stackcollapse-aix.pl"),
        b"- tid# ",
        rb"^-{10} tid# \d",
    ),
    _describe_format(
        "the output of wallClockProfiler",
        _suggest_script("stackcollapse-wcp.pl"),
        b" samples)",
        rb"^ *+\d++\.\d++% =++ \(\d++ samples\)",
    ),
    _describe_format(
        "an Xdebug function trace",
        _suggest_script("php stackcollapse-xdebug.php"),
        b"TRACE START",
        rb"^TRACE START \[",
    ),
    _describe_format(
        "a GHC profile",
        _suggest_script("inferno-collapse-ghcprof"),
        b"Profiling Report",
        rb"Time and Allocation Profiling Report",
    ),
    _describe_format(
        "an OProfile report",
        "record with prof-record or perf record instead",
        b"symbol name",
        rb"^(?:vma ++)?samples ++% ++.{0,120}symbol name",
    ),
    _describe_format(
        "an xperf report",
        "draw it with: gprof2dot -f xperf FILE",
        b"Process Name",
        rb"^Process Name, ?Process,.{0,120}Weight",
    ),
)
