"""Fuzz one reader with atheris, seeded from the fixtures. Not part of `make test`.

usage: python -m tests.fuzz FORMAT DIRECTORY [libFuzzer's flags, such as -max_total_time=600]

The corpus grows in DIRECTORY, which also receives each input that raises anything but a
ProftoolsError.
"""

import io
import sys
import traceback
import warnings
from contextlib import suppress
from pathlib import Path

import atheris

DATA = Path(__file__).parents[1] / "data"
MAX_SEED_BYTES = 60_000
OUTPUT_FORMAT_NAMES = ("folded", "dot", "flame", "callgrind", "speedscope", "pprof")

with atheris.instrument_imports(include=["proftools"]):
    from proftools.analysis.tables.flat import build_function_table
    from proftools.errors import ProftoolsError
    from proftools.pipeline.load import read_profile
    from proftools.pipeline.save import OutputSpec, write_output
    from proftools.readers.common.source import InputStream, ReadOptions
    from proftools.readers.registry import detect_format, get_input_format
    from proftools.writers.registry import get_output_format

    INPUT_FORMAT = get_input_format(sys.argv[1])
    # The reader is imported lazily, and must be imported here to be instrumented.
    INPUT_FORMAT.get_reader()


def write_seed_corpus(corpus):
    """Copy the start of each fixture in the fuzzed format to the directory `corpus`."""
    for index, path in enumerate(sorted(DATA.rglob("*.*"))):
        if path.is_file():
            with suppress(ProftoolsError), path.open("rb") as file:
                source = InputStream(file, path.name)
                if detect_format(source) is INPUT_FORMAT:
                    (corpus / f"seed-{index}").write_bytes(source.read(MAX_SEED_BYTES))


def main():
    directory = Path(sys.argv[2])
    (directory / "corpus").mkdir(parents=True, exist_ok=True)
    write_seed_corpus(directory / "corpus")
    binary = str(DATA / "gmon" / "x86_64-pie" / "prog")
    warnings.simplefilter("error", RuntimeWarning)

    def fuzz_input(data):
        try:
            options = ReadOptions(binary, lines=INPUT_FORMAT.name != "gmon" and len(data) % 5 == 0)
            profile = read_profile(io.BytesIO(data), INPUT_FORMAT.name, options)
            build_function_table(profile)
            output_format = get_output_format(
                OUTPUT_FORMAT_NAMES[len(data) % len(OUTPUT_FORMAT_NAMES)]
            )
            write_output(profile, io.BytesIO(), OutputSpec(format=output_format))
        except ProftoolsError:
            pass
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            location = [frame for frame in frames if "proftools" in frame.filename][-1]
            finding = directory / f"finding-{Path(location.filename).stem}-{location.lineno}"
            if not finding.exists():
                finding.write_bytes(data)
                print(f"{finding}: {error!r:.200}", flush=True)

    limit_flags = ["-timeout=60", "-rss_limit_mb=1500", f"-artifact_prefix={directory}/"]
    atheris.Setup([sys.argv[0], str(directory / "corpus"), *limit_flags, *sys.argv[3:]], fuzz_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
