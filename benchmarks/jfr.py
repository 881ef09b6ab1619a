"""Times JFR to folded stacks against `jfr print --json`.

usage: python -m benchmarks.jfr [RECORDING]

Without a recording, this records about 100,000 samples, which takes 25 seconds on an idle machine.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from shlex import quote

from benchmarks.timing import time_command

_PROGRAM = Path(__file__).parent / "programs" / "Branches.java"
_TIMEOUT_SECONDS = 600


def record_samples(directory: Path) -> Path:
    """Record `_PROGRAM` into `directory`, and return the recording."""
    options = "filename=branches.jfr,jdk.ExecutionSample#period=1ms"
    subprocess.run(["javac", "-d", directory, _PROGRAM], check=True)
    subprocess.run(
        ["java", f"-XX:StartFlightRecording={options}", "Branches", "25"], cwd=directory, check=True
    )
    return directory / "branches.jfr"


def main() -> None:
    """Print the time and memory of both commands."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        recording = Path(sys.argv[1]).resolve() if sys.argv[1:] else record_samples(directory)
        # By default jfr prints only five frames of each stack, which favors it.
        for command in ("prof-fold", "jfr print --json --events jdk.ExecutionSample"):
            timing = time_command(f"{command} {quote(str(recording))}", directory, _TIMEOUT_SECONDS)
            if timing is None:
                sys.exit(f"{command} failed on {recording}")
            print(f"{command}: {timing.format_usage()}")


if __name__ == "__main__":
    main()
