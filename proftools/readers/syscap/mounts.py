"""Translation of paths inside a container to paths on the host."""

import posixpath
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from proftools.model.names import decode_name
from proftools.readers.syscap.embedded_files import EmbeddedFiles


class Overlay(NamedTuple):
    """A layer of a podman container."""

    layer: int
    source: str
    destination: str


class _Mount(NamedTuple):
    mount_point: str
    """The directory as the process sees it."""
    host_directory: str


class HostPathResolver:
    """Translates paths using the overlays and the mount tables that a capture embeds."""

    def __init__(self, files: EmbeddedFiles, overlays_by_pid: dict[int, list[Overlay]]) -> None:
        self._files, self._overlays_by_pid = files, overlays_by_pid
        # /dev/vda2 /home btrfs rw,relatime,subvol=/home 0 0
        self._host_mounts = [row for row in self._read_table("/proc/mounts") if len(row) >= 4]
        self._get_mounts = cache(self._read_mounts)

    def find_host_paths(self, pid: int, path: str) -> tuple[str, ...]:
        """Return the other host paths for `path` in process `pid`, most likely first."""
        candidates = (
            _replace_prefix(path, mount.mount_point, mount.host_directory)
            for mount in self._get_mounts(pid)
        )
        return tuple(
            dict.fromkeys(candidate for candidate in candidates if candidate and candidate != path)
        )

    def _read_table(self, path: str) -> list[list[str]]:
        """Return the space-separated fields of each line of the embedded file `path`."""
        lines = decode_name(self._files.read_file(path) or b"").split("\n")
        return [[_decode_octal_escapes(field) for field in line.split(" ")] for line in lines]

    def _read_mounts(self, pid: int) -> list[_Mount]:
        """Return the overlay layers of process `pid`, then its mounts, longest path first."""
        overlays = sorted(self._overlays_by_pid.get(pid, ()))
        layers = [_Mount(overlay.destination, overlay.source) for overlay in overlays]
        mounts = list(self._read_flatpak_mounts(pid))
        # 36 35 98:0 /var/lib/flatpak/app/x/files /app ro master:1 - ext4 /dev/vda2 rw
        for row in self._read_table(f"/proc/{pid}/mountinfo"):
            if "-" not in row[6:-3]:
                continue
            root, mount_point = row[3:5]
            file_system, device, options = row[row.index("-", 6) + 1 :][:3]
            if file_system == "overlay":
                directories = _parse_overlay_directories(options)
            else:
                directories = list(self._find_host_directories(device, root))
            mounts += [_Mount(mount_point, directory) for directory in directories]
        return layers + sorted(mounts, key=lambda mount: -len(mount.mount_point))

    def _find_host_directories(self, device: str, root: str) -> Iterator[str]:
        """Yield each host path of the directory `root` of the file system on `device`."""
        # Only a block device's name identifies a file system. Every tmpfs has the same name.
        if not device.startswith("/"):
            return
        for host_device, mount_point, _, options, *_ in self._host_mounts:
            subvolume = next(iter(_get_option_values(options, "subvol")), "/")
            if host_device == device and (
                directory := _replace_prefix(root, subvolume, mount_point)
            ):
                yield directory

    def _read_flatpak_mounts(self, pid: int) -> Iterator[_Mount]:
        # app-path=/var/lib/flatpak/app/x/files
        text = decode_name(self._files.read_file(f"/proc/{pid}/root/.flatpak-info") or b"")
        for key, directory in re.findall(r"(?m)^(app|runtime)-path=(.+)$", text):
            yield _Mount("/app" if key == "app" else "/usr", directory)


def _decode_octal_escapes(field: str) -> str:
    r"""Decode the kernel's escapes in `field`, such as `\040` for a space."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _get_option_values(options: str, name: str) -> list[str]:
    """Return the value of each `name=` or `name+=` in the comma-separated mount `options`."""
    pairs = (option.partition("=") for option in options.split(","))
    return [value for key, _, value in pairs if key.removesuffix("+") == name]


def _parse_overlay_directories(options: str) -> list[str]:
    """Return the absolute layer directories in the overlayfs `options`, the top layer first."""
    values = _get_option_values(options, "upperdir") + _get_option_values(options, "lowerdir")
    return [directory for directory in ":".join(values).split(":") if directory.startswith("/")]


def _replace_prefix(path: str, old_directory: str, new_directory: str) -> str | None:
    """Move `path` from `old_directory` to `new_directory`, or return None if it lies outside.

    Moving /app/bin/x from /app to /var/files gives /var/files/bin/x.
    """
    prefix = old_directory.rstrip("/")
    if not (path + "/").startswith(prefix + "/"):
        return None
    return posixpath.normpath(posixpath.join(new_directory, path[len(prefix) :].lstrip("/")))
