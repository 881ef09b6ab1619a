"""Chart the top functions across the captures in a tar archive, in the order of their names.

usage: python trend.py nightly.tar.gz trend.png
"""

import io
import sys
import tarfile
from pathlib import PurePosixPath

from matplotlib.figure import Figure

import proftools


def load_archive(path: str) -> dict[str, proftools.Profile]:
    """Load each profile in the tar archive at `path`, and return them sorted by member name."""
    profiles = {}
    with tarfile.open(path) as archive:
        for member in archive:
            if member.isfile() and (stream := archive.extractfile(member)):
                try:
                    profiles[member.name] = proftools.load(io.BytesIO(stream.read()))
                except proftools.NotAProfileError:
                    print(f"skipped {member.name!r}", file=sys.stderr)
    return dict(sorted(profiles.items()))


def main(archive_path: str, image_path: str) -> None:
    profiles = load_archive(archive_path)
    labels = [PurePosixPath(name).stem for name in profiles]
    figure = Figure(figsize=(10, 5), layout="constrained")
    proftools.trend_chart(list(profiles.values()), figure.subplots(), labels=labels, limit=6)
    figure.savefig(image_path, dpi=150)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
