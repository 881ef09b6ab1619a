"""The inputs of each format: a small one, the workloads, and each workload scaled tenfold."""

import gzip
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import tenfold

_ROOT = Path(__file__).resolve().parent.parent
# perf.data refers to the binaries of the recording machine, so small.data is a workload.
_SMALL_INPUT_BY_SUFFIX = {
    ".txt": "examples/captures/app.perf.txt.gz",
    ".gprof": "examples/captures/app.gprof.txt",
    ".folded": "tests/data/syscap/3.46-demo.folded",
    ".syscap": "tests/data/syscap/3.46-demo.syscap",
    ".gmon": "tests/data/gmon/x86_64-pie/gmon.out",
    ".callgrind": "tests/data/formats/recursion.callgrind",
    ".pstats": "tests/data/formats/cprofile.pstats",
    ".pb.gz": "tests/data/formats/go_cpu.pb.gz",
    ".speedscope.json": "tests/data/formats/py_spy.speedscope.json",
    ".gprof2dot.json": "tests/data/formats/two_costs.gprof2dot.json",
    ".dtrace": "tests/data/formats/kernel_and_user.dtrace.txt",
    ".bpftrace": "tests/data/formats/two_maps.bpftrace.txt",
    ".xml": "tests/data/formats/old.sysprof.xml",
}


class BenchmarkInput(NamedTuple):
    name: str
    """`small.txt`, `wide.txt` or `wide-x10.txt`."""
    source_path: Path
    executable: Path
    """The executable that wrote a gmon.out."""
    is_tenfold: bool = False

    def prepare_file(self, temporary_directory: Path) -> Path:
        """Return the path of the input. A generated file replaces the previous generated one."""
        path = temporary_directory / f"input-{self.name}"
        is_compressed = self.source_path.name.endswith(".txt.gz")
        if not (self.is_tenfold or is_compressed):
            return self.source_path
        if not path.exists():
            for previous_input in temporary_directory.glob("input-*"):
                previous_input.unlink()
            if is_compressed:
                path.write_bytes(gzip.decompress(self.source_path.read_bytes()))
            else:
                # A child inherits its parent's peak memory, so this process must stay small.
                argv = [sys.executable, "-m", tenfold.__name__, self.source_path, path]
                subprocess.run(list(map(str, argv)), cwd=_ROOT, check=True)
        return path


def iterate_inputs(suffix: str, directory: Path) -> Iterator[BenchmarkInput]:
    """Yield the inputs with `suffix`. The executable of NAME.gmon in `directory` is NAME."""
    if suffix in _SMALL_INPUT_BY_SUFFIX:
        yield BenchmarkInput(
            f"small{suffix}",
            _ROOT / _SMALL_INPUT_BY_SUFFIX[suffix],
            (_ROOT / _SMALL_INPUT_BY_SUFFIX[".gmon"]).with_name("prog"),
        )
    for path in sorted(directory.glob(f"*{suffix}")):
        stem = path.name.removesuffix(suffix)
        yield BenchmarkInput(path.name, path, directory / stem)
        if suffix in tenfold.SCALER_BY_SUFFIX and stem != "small":
            yield BenchmarkInput(f"{stem}-x10{suffix}", path, directory / stem, is_tenfold=True)
