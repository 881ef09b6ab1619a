"""The jobs that are timed for each input format, and the peers that they are compared with."""

from collections.abc import Iterator
from shlex import quote
from typing import NamedTuple


class Job(NamedTuple):
    """A command to time.

    `$IN` is the input, `$PROGRAM` its executable, and `$OUT` a temporary directory.
    """

    name: str
    command: str
    python: str | None = None
    """The equivalent API call, in which `load()` reads the input, or None if there is none."""
    peers: tuple[str, ...] = ()

    def iterate_commands(self) -> Iterator[tuple[str, str]]:
        """Yield each input mode (file, pipe or API) with its shell command."""
        yield "file", self.command
        if self.python:
            yield "pipe", "cat $IN | " + self.command.replace("$IN", "-", 1)
            yield "API", f"python -c {quote(_PRELUDE + self.python)}"

    def add_peers(self, *peers: str) -> Job:
        return self._replace(peers=peers)


_PRELUDE = (
    "import functools, os, proftools; "
    "load = functools.partial(proftools.load, os.environ['IN']); os.chdir(os.environ['OUT']); "
)
_NUMPY = "OPENBLAS_NUM_THREADS=1 python -c 'import numpy'"
_NETWORKX = "python -c 'import networkx'"
_PERF_SCRIPT = "perf script -i $IN"
_INFERNO = "inferno-collapse-perf | inferno-flamegraph"

_DOT = Job("to DOT", "prof2dot $IN", "load().save(os.devnull, 'dot')")
_FOLD = Job("to folded", "prof-fold $IN", "load().save(os.devnull, 'folded')")
_FLAME = Job("to flame graph", "flamegraph $IN", "load().save(os.devnull, 'flame')")
_TOP = Job("to table", "prof-top --json $IN", "load().functions()")
_DIFF_FOLDED = Job(
    "diff to folded",
    "prof-diff $IN $IN --to folded",
    "proftools.diff(load(), load()).save(os.devnull, 'folded')",
)
_READ = Job("read and name", "prof-top --limit 1 $IN", "load().functions(limit=1)")

_ARC_FILTERS: dict[str, str | int | bool] = {
    "focus": "[e1]",
    "ignore": "free|99",
    "hide": "[a2]",
    "show": "[e1]",
    "show_from": "[e1]",
    "prune_from": "free|99",
    "root": "*a*",
    "leaf": "*[e1]*",
    "depth": 3,
    "fold_recursion": True,
    "fold_direct": True,
    "group_by": "function",
    "relative": True,
}
_STACK_FILTERS = _ARC_FILTERS | {
    "group_by": "module",
    "path": "/",
    "process": ".",
    "thread": ".",
    "time": "10%-60%",
    "event": "cpu-clock",
    "only": "user",
}


def _build_filter_jobs(values: dict[str, str | int | bool]) -> Iterator[Job]:
    """Yield a job for each filter in `values`, with the unfiltered table as its peer."""
    for field, value in values.items():
        flag = "--" + field.replace("_", "-")
        arguments = flag if value is True else f"{flag} {quote(str(value))}"
        python = f"load({field}={value!r}).functions()"
        yield Job(f"filter {flag}", f"{_TOP.command} {arguments}", python, (_TOP.command,))
    yield Job("filter -n -e", "prof-fold -n 1 -e 1 $IN", "load().save(os.devnull, 'folded', 1, 1)")


def _build_output_jobs(to: str, charts: str) -> Iterator[Job]:
    """Return jobs for the formats `to`, the `charts` and the diffs, with reading as the peer."""
    jobs = list(map(_build_write_job, to.split()))
    for kind in charts.split():
        command = f"prof-chart --kind {kind} $IN -o $OUT/x.png"
        jobs.append(Job(f"chart {kind}", command, f"load().save('x.png', 'chart', kind='{kind}')"))
    for kind, chart in (
        ("diff", "diff(load(), load()).chart()"),
        ("trend", "trend_chart([load(), load()])"),
    ):
        command = f"prof-chart --kind {kind} $IN $IN -o $OUT/x.png"
        jobs.append(Job(f"chart {kind}", command, f"proftools.{chart}.figure.savefig('x.png')"))
    jobs += map(_build_diff_job, ("text", "json", "csv", "flame", "graph", "dot", "folded"))
    return (job.add_peers(_READ.command) for job in jobs)


def _build_write_job(to: str) -> Job:
    command = f"prof-convert $IN --to {to} -o $OUT/x"
    return Job(f"write {to}", command, f"load().save('x', '{to}')")


def _build_diff_job(to: str) -> Job:
    python = f"proftools.diff(load(), load()).save('x', '{to}')"
    return Job(f"diff to {to}", f"prof-diff $IN $IN --to {to} -o $OUT/x", python)


JOBS_BY_SUFFIX: dict[str, tuple[Job, ...]] = {
    ".txt": (
        _FOLD.add_peers("inferno-collapse-perf $IN", "stackcollapse-perf.pl $IN", _NUMPY),
        _DOT.add_peers("gprof2dot -f perf $IN"),
    ),
    ".folded": (
        _FLAME.add_peers("inferno-flamegraph $IN", "flamegraph.pl $IN", _NUMPY),
        _DIFF_FOLDED.add_peers("inferno-diff-folded $IN $IN", "difffolded.pl $IN $IN"),
    ),
    ".data": (
        _FLAME.add_peers(
            f"{_PERF_SCRIPT} | {_INFERNO}", f"perf script --no-inline -i $IN | {_INFERNO}"
        ),
        Job(
            "to flame graph without inlining",
            "flamegraph --no-inline $IN",
            peers=("samply import --save-only -o $OUT/x.json $IN",),
        ),
        _READ.add_peers(
            "samply import --save-only --unstable-presymbolicate -o $OUT/x.json $IN",
            "perf report --stdio -g none -i $IN",
        ),
        Job("live pipe", f"{_PERF_SCRIPT} | prof-fold", peers=(f"{_PERF_SCRIPT} | cat",)),
        *_build_filter_jobs(_STACK_FILTERS),
        *_build_output_jobs(
            "dot graph folded html pprof speedscope firefox callgrind graphml",
            "top modules threads flame timeline",
        ),
    ),
    ".gprof": (
        _DOT.add_peers("gprof2dot $IN", _NETWORKX),
        *_build_filter_jobs(_ARC_FILTERS),
        *_build_output_jobs("graph flame folded html pprof speedscope callgrind", "top flame"),
    ),
    ".gmon": (
        Job(
            _DOT.name,
            "prof2dot --binary $PROGRAM $IN",
            "load(binary=os.environ['PROGRAM']).save(os.devnull, 'dot')",
            ("gprof $PROGRAM $IN | gprof2dot",),
        ),
    ),
    ".syscap": (
        _FOLD.add_peers("syscap-oracle $IN"),
        _TOP,
        _build_write_job("syscap").add_peers(_READ.command),
    ),
    ".callgrind": (_DOT.add_peers("gprof2dot -f callgrind $IN"),),
    ".pstats": (
        _DOT.add_peers("gprof2dot -f pstats $IN"),
        _FOLD,
        _build_write_job("html"),
        _build_diff_job("text"),
    ),
    ".pb.gz": (_TOP.add_peers("go tool pprof -top $IN"),),
    ".speedscope.json": (_TOP,),
    ".gprof2dot.json": (_DOT.add_peers("gprof2dot -f json $IN"),),
    ".dtrace": (
        _FOLD.add_peers("inferno-collapse-dtrace $IN", "stackcollapse.pl $IN"),
        _DOT.add_peers("gprof2dot -f dtrace $IN"),
    ),
    ".bpftrace": (_FOLD.add_peers("stackcollapse-bpftrace.pl $IN"),),
    ".xml": (_DOT,),
    **dict.fromkeys(
        (".bcc", ".sample", ".xctrace", ".jfr", ".cpuprofile", ".trace.json", ".firefox.json"),
        (_TOP,),
    ),
    ".batch": (
        Job(
            "batch to SVG",
            "rm -rf $OUT/site; prof-convert $IN --to graph --out-dir $OUT/site",
            peers=("for f in $IN/*; do gprof2dot $f | dot -Tsvg > $OUT/x.svg; done",),
        ),
    ),
    ".program": (
        Job(
            "record at 1 kHz",
            "prof-record -F 1000 -o $OUT/x.syscap -- $IN",
            peers=("perf record -q -N -F 1000 --call-graph dwarf -o $OUT/x.data -- $IN", "$IN"),
        ),
    ),
}

HEADLINE_PATTERN = (
    r"^to folded, file, (small|deep|wide|kernel|kernel-x10)\.txt"
    r"|^to DOT, file, kernel\.txt"
    r"|^(to flame graph|diff to folded), file, deep\.folded"
    r"|^to flame graph, file, (deep|wide|kernel|dwarf|cpython|rustc)\.data"
    r"|^to flame graph without inlining, file, (cpython|rustc)\.data"
    r"|^to DOT, file, (?!.*-x10).*\.(gprof|gmon)$"
    r"|\.program$"
)
"""The rows that have a target against a peer."""
