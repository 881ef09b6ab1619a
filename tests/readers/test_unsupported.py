"""Profiles in formats that are recognized but not read."""

import pytest

import proftools
from proftools.errors import UnsupportedFormatError
from tests.helpers.commands import read_from_bytes

GDB_TEXT = 'Thread 1 (Thread 0x7f00 (LWP 41) "shop"):\n#0  0x00007f01 in poll () from libc.so.6\n'


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        (GDB_TEXT, "stackcollapse-gdb.pl"),
        ("PID 41 - process\nTID 41:\n#0  0x00007f0100000010 poll\n", "stackcollapse-elfutils.pl"),
        ('"main" #1\n   java.lang.Thread.State: RUNNABLE\n\tat A.b(A.java:1)\n', "jstack.pl"),
        ("java.io.IOException: x\n\tat A.b(A.java:1)\n\tat A.c(A.java:2)\n", "java-exceptions.pl"),
        ("1XMTHDINFO     Thread Details\n", "ibmjava.pl"),
        ("42 3  price(Shop.java:455)\n      main(Shop.java:12)\n", "ljp.awk"),
        (
            'Thread 0x00007f01 (most recent call first):\n  File "a.py", line 3 in f\n',
            "faulthandler",
        ),
        ("Weight\tSelf Weight\t\tSymbol Name\n1.00 s  100.0%\t0 s\t \tshop\n", "instruments.pl"),
        ("\ufeffLevel,Function Name,Number of Calls\n0,shop,0\n", "vsprof.pl"),
        ("Function Stack,CPU Time:Self,Module\nTotal,0.0,[Unknown]\n", "stackcollapse-vtune.pl"),
        ("Function Stack,Allocations:Self,Module\nTotal,0,[Unknown]\n", "vtune-mc.pl"),
        ("Index  % CPU Time:Total  CPU Time:Self  Name\n", "-R top-down"),
        (" 0xffffffff81000010 : idle+0xb/0x10 [kernel]\n   24\n", "stap.pl"),
        ("@ CPU_CLK_UNHALTED [12 samples]\n", "pmc.pl"),
        ("41: shop\n---------- tid# 7 (pthread ID: 1) ----------\n", "aix.pl"),
        ("Full stacks\n 12.500% ===== (5 samples)\n  1: main\n", "wcp.pl"),
        ("Version: 3.3.0\nFile format: 4\nTRACE START [2026-01-01 00:00:00]\n", "xdebug.php"),
        ("\tMon Jan  5 10:00 2026 Time and Allocation Profiling Report  (Final)\n", "ghcprof"),
        ("samples  %        image name  symbol name\n12  50.0  shop  main\n", "perf record"),
        ("Process Name, Process, Stack, Weight\n", "gprof2dot -f xperf"),
        (b"PK\x03\x04" + bytes(26) + b"Stats.txt", "gprof2dot -f sleepy"),
        (b"JAVA PROFILE 1.0.1, created", "StartFlightRecording"),
        (b"MOJ\x03\0\0", "mojo2austin"),
        (b"Nettrace\x14\0\0\0", "dotnet-trace convert"),
        (b"SIMPLEPERF\x01\0", "report_sample.py"),
    ],
)
def test_read_unsupported_format_names_conversion(data, advice):
    with pytest.raises(UnsupportedFormatError, match=f"which is not read; .*{advice}"):
        read_from_bytes(data)


def test_batch_lists_unsupported_profile_and_save_keeps_it(tmp_path):
    (inputs := tmp_path / "inputs").mkdir()
    (inputs / "gdb.txt").write_text(GDB_TEXT)
    (inputs / "app.folded").write_text("main;parse 3\n")
    summary = proftools.convert(inputs, tmp_path / "site", "folded", jobs=1)
    assert [outcome.status for outcome in summary.outcomes] == ["converted", "unsupported"]
    assert "stackcollapse-gdb.pl" in summary.outcomes[1].reason
    with pytest.raises(proftools.OutputError, match="a profile from another tool"):
        proftools.load(inputs / "app.folded").save(inputs / "gdb.txt", "folded")
