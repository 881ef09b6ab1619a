"""Demangling of C++ and Rust symbols into the names that perf and gprof display."""

import ctypes
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import pydemumble

from proftools import limits
from proftools.model.names import decode_name

MANGLED_PREFIXES = ("_Z", "_R")

_RUST_HASH = re.compile(r"17h[0-9a-f]{16}E(?=\.|$)")
_RUST_HASH_LENGTH = 20
_INTERNAL_LINKAGE = re.compile(r"_ZL|_ZN.*(?:_GLOBAL__N_|L\d)")
_QUALIFIERS = (" const", " volatile", " restrict", " &", " &&")


class _ParsedSymbol(NamedTuple):
    mangled: str
    demangled: str
    clone_suffix: str
    """For example `.isra.0.cold`."""
    version: str
    """For example `@@V1` or `@plt`."""


@lru_cache(maxsize=1 << 16)
def demangle_symbol(symbol: str) -> str:
    """Demangle `symbol` as perf does: `_Z3maxIiET_S0_.cold` becomes `max<int>(int)`.

    The result has arguments, but no return type, clone suffix, symbol version or Rust hash.
    """
    parsed = _parse_symbol(symbol)
    if parsed is None:
        return symbol
    name = parsed.demangled
    if (">(" in name or "](" in name) and not _is_rust(parsed.mangled):
        name = _strip_return_type(parsed.mangled, name)
    return name + parsed.version if parsed.version == "@plt" else name


def demangle_full_signature(symbol: str) -> str:
    """Demangle `symbol` as gprof does, for example to `int max<int>(int) [clone .cold]`."""
    parsed = _parse_symbol(symbol)
    if parsed is None:
        return symbol
    clones = re.findall(r"\.[^.]+(?:\.\d+)*", parsed.clone_suffix)
    return parsed.demangled + "".join(f" [clone {clone}]" for clone in clones) + parsed.version


def may_be_local(symbol: str) -> bool:
    """Return whether another file could define a different function with the name `symbol`."""
    return not symbol.startswith(MANGLED_PREFIXES) or bool(_INTERNAL_LINKAGE.match(symbol))


def _parse_symbol(symbol: str) -> _ParsedSymbol | None:
    """Split and demangle `symbol`, or return None if it is not a valid mangled name."""
    if not symbol.startswith(MANGLED_PREFIXES):
        return None
    unversioned, separator, version = symbol.partition("@")
    # Legacy Rust symbols encode `::` as two dots, so a dot does not always start a clone suffix.
    rust_hash = _RUST_HASH.search(unversioned) if "." in unversioned else None
    mangled = unversioned[: rust_hash.end()] if rust_hash else unversioned.partition(".")[0]
    demangled = _demangle_name(mangled)
    if not demangled:
        return None
    return _ParsedSymbol(mangled, demangled, unversioned[len(mangled) :], separator + version)


def _is_rust(mangled: str) -> bool:
    if mangled.startswith("_R"):
        return True
    return _RUST_HASH.match(mangled, len(mangled) - _RUST_HASH_LENGTH) is not None


def _demangle_name(mangled: str) -> str | None:
    """Demangle `mangled`, which has no suffixes, preferring the GNU demangler for C++."""
    if len(mangled) > limits.MAX_MANGLED_NAME_LENGTH:
        return None
    if _is_rust(mangled):
        # Some versions of pydemumble keep the hash.
        return re.sub(r"::h[0-9a-f]{16}$", "", pydemumble.demangle(mangled) or "")
    gnu_demangle = _load_gnu_demangler()
    if gnu_demangle and (name := gnu_demangle(mangled)):
        return name
    fallback_name: str | None = pydemumble.demangle(mangled)
    return fallback_name


def _strip_return_type(mangled: str, name: str) -> str:
    """Remove the return type from `name`, which is the demangled form of `mangled`.

    Only function templates have a return type, and the text alone does not show where it ends.
    The shortest prefix of `mangled` that is a valid symbol is the function name without types.
    """
    demangle = _load_gnu_demangler()
    # An older libstdc++ rejects the constraints of C++20 templates.
    if demangle is None or not demangle(mangled):
        demangle = pydemumble.demangle
    for terminator in re.finditer("E", mangled):
        if function := demangle(mangled[: terminator.end()]):
            while function.endswith(_QUALIFIERS):
                function = function.rpartition(" ")[0]
            space_index = name.rfind(f" {function}(")
            start = space_index + 1 if space_index >= 0 else name.rfind(f"{function}(")
            if start <= 0:
                return name
            return _truncate_at_unmatched_parenthesis(name[start:], len(function))
    return name


def _truncate_at_unmatched_parenthesis(name: str, arguments_offset: int) -> str:
    """Truncate `name` at the first unmatched `)` after `arguments_offset`.

    A function pointer return type surrounds the function name: `void (*f<int>(int))(char)`.
    """
    depth = 0
    for parenthesis in re.finditer(r"[()]", name[arguments_offset:]):
        depth += 1 if parenthesis[0] == "(" else -1
        if depth < 0:
            return name[: arguments_offset + parenthesis.start()]
    return name


@cache
def _load_gnu_demangler() -> Callable[[str], str | None] | None:
    """Load libstdc++'s demangler, which formats lambdas and templates as perf and gprof do."""
    try:
        library = ctypes.CDLL("libstdc++.so.6")
        cxa_demangle, free = library["__cxa_demangle"], library["free"]
    except OSError, AttributeError:
        return None
    cxa_demangle.restype = ctypes.c_void_p
    free.argtypes, free.restype = [ctypes.c_void_p], None

    def demangle_with_libstdcxx(mangled: str) -> str | None:
        pointer = cxa_demangle(mangled.encode(), None, None, None)
        if not pointer:
            return None
        name = ctypes.c_char_p(pointer).value or b""
        free(pointer)
        return decode_name(name)

    return demangle_with_libstdcxx
