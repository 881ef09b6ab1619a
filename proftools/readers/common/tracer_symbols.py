"""Parsing symbols as DTrace and bpftrace print them.

main+0x2f
spin+23@/src/app/work.c:8
[inlined] mix@/src/app/work.c:3
_$LT$shop..Cart$u20$as$u20$shop..Tax$GT$::add::h0123456789abcdef+0x10
"""

import re

from proftools.model.frames import Frame
from proftools.model.v8_names import remove_v8_tier

MIN_KERNEL_ADDRESS = 0xFFFF << 48
# A kernel stack is not labeled, but its root is one of these entry points.
KERNEL_ENTRY_POINTS = re.compile(
    r"entry_(?:SYS|INT80)|ret_from_fork|asm_(?:exc|sysvec|common)_|(?:secondary|common)_startup_64"
    r"|el[01][th]_64_|__(?:primary|secondary)_switched|do_syscall_64"
)

_INLINED_PREFIX = "[inlined] "
_OFFSET = re.compile(r"\+(?:0x[\da-fA-F]++|\d++)$")
# The path can contain "@", and so can a symbol version, as in `memcpy@GLIBC_2.14+9@copy.c:3`.
_BEFORE_LOCATION = re.compile(r"\+(?:0x[\da-fA-F]++|\d++)@")
_RUST_HASH = re.compile(r"::h[\da-f]{16}(?: \(\.llvm\.\d+\)|\.llvm\.\d+)?$")
_RUST_ESCAPE = re.compile(r"(?:^|(?<=::))_(?=\$)|\$(?:[A-Z]{1,2}|u[2-7][\da-f])\$|\.\.")
_RUST_CHARACTERS = frozendict(
    {
        "_": "",
        "..": "::",
        "$SP$": "@",
        "$BP$": "*",
        "$RF$": "&",
        "$LT$": "<",
        "$GT$": ">",
        "$LP$": "(",
        "$RP$": ")",
        "$C$": ",",
    }
)


def parse_symbol(frame: Frame) -> Frame:
    """Reduce `frame.name` to the function's name, and move a source location to `file` and `line`.

    A symbol with a location becomes `frame.raw_name`, unless that is already set.
    """
    name = frame.name
    if "@" in name:
        head, _, line = name.rpartition(":")
        offset = _BEFORE_LOCATION.search(head)
        separator = offset.end() - 1 if offset else head.find("@")
        if separator > 0 and line.isdecimal() and len(line) < 10:
            file, raw_name = head[separator + 1 :], frame.raw_name or name
            frame = frame._replace(file=file, line=int(line) or None, raw_name=raw_name)
            name = head[:separator]
    if name.startswith(_INLINED_PREFIX):
        name, frame = name.removeprefix(_INLINED_PREFIX), frame._replace(inlined=True)
    name = _OFFSET.sub("", name) or name
    if "::h" in name and (rust_hash := _RUST_HASH.search(name, 1)):
        name = _RUST_ESCAPE.sub(_decode_rust_escape, name[: rust_hash.start()])
    return remove_v8_tier(frame._replace(name=name))


def _decode_rust_escape(match: re.Match[str]) -> str:
    """Return the text for `match`, an escape of Rust's legacy mangling such as `$LT$`."""
    if match[0].startswith("$u"):
        return chr(int(match[0][2:-1], 16))
    return _RUST_CHARACTERS.get(match[0], match[0])
