"""Distinguishing inlined functions to which addr2line gives the same name."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

from proftools.arrays.interner import Interner
from proftools.errors import UnsupportedError
from proftools.symbols.addr2line import SourceLocation
from proftools.symbols.demangle import MANGLED_PREFIXES, demangle_symbol, may_be_local
from proftools.symbols.elf.declarations import Declaration, DeclarationReader
from proftools.symbols.elf.file import ElfImage

_CPP_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++", ".C", ".hh", ".hpp", ".hxx")
_CPP_NAME = re.compile(r"\w+<|~|operator\W")


def disambiguate_inlined(
    debug_file: ElfImage, inline_stacks: Mapping[int, list[SourceLocation]]
) -> dict[int, list[SourceLocation]]:
    """Return `inline_stacks` with a distinct name or disambiguator for each function.

    `inline_stacks` is keyed by ELF address, and `debug_file` has the DWARF data.

    GCC emits no linkage name for a local C++ function, so addr2line prints only `operator()`,
    or even the enclosing function's name. Such a function gets its qualified name. Functions whose
    names are still equal, such as static functions of two files, are numbered by declaration.
    """
    duplicate_names = _find_duplicate_names(inline_stacks)
    # For a duplicate name, one address per source file is enough to find the declaration.
    address_by_source = {
        (location.function, location.file): address
        for address, inline_stack in inline_stacks.items()
        for location in inline_stack
        if location.function in duplicate_names
    }
    unreliable = {
        address
        for address, inline_stack in inline_stacks.items()
        if len(inline_stack) > 1 and _lacks_linkage_name(inline_stack)
    }
    ambiguous = sorted({*unreliable, *address_by_source.values()})
    if not ambiguous:
        return dict(inline_stacks)
    try:
        reader = DeclarationReader(debug_file)
        declarations_by_address = {
            address: reader.find_declarations(address) for address in ambiguous
        }
    except Exception as error:
        # pyelftools has no common exception type for malformed or unsupported DWARF.
        raise UnsupportedError(
            f"cannot parse the debug information of {debug_file.path} ({type(error).__name__})"
        ) from error
    declarations_by_address = {
        address: declarations
        for address, declarations in declarations_by_address.items()
        if len(declarations) == len(inline_stacks[address])
    }
    disambiguators = _assign_disambiguators(
        {item for items in declarations_by_address.values() for item in items}
    )
    disambiguator_by_source = {
        (location.function, location.file): disambiguators[declaration]
        for address, declarations in declarations_by_address.items()
        for location, declaration in zip(inline_stacks[address], declarations, strict=True)
        if location.function in duplicate_names and disambiguators[declaration]
    }
    result = dict(inline_stacks)
    # Without a numbered duplicate, only the unreliable stacks change.
    for address in inline_stacks if disambiguator_by_source else unreliable:
        inline_stack, locations = inline_stacks[address], []
        for depth, location in enumerate(inline_stack):
            # The outermost function keeps its name, which it also has at unqueried addresses.
            if depth > 0 and address in unreliable and address in declarations_by_address:
                declaration = declarations_by_address[address][depth]
                location = location._replace(
                    function=declaration.name, disambiguator=disambiguators[declaration]
                )
            elif disambiguator := disambiguator_by_source.get((location.function, location.file)):
                location = location._replace(disambiguator=disambiguator)
            locations.append(location)
        result[address] = locations
    return result


def _find_duplicate_names(inline_stacks: Mapping[int, list[SourceLocation]]) -> set[str]:
    """Return the names of inlined functions that can be local and have lines in several files."""
    inlined = {location for stack in inline_stacks.values() for location in stack[1:]}
    outermost = {stack[0] for stack in inline_stacks.values() if stack}
    files_by_name = defaultdict(set)
    for location in inlined | outermost:
        if location.file:
            files_by_name[location.function].add(location.file)
    inlined_names = {location.function for location in inlined}
    return {name for name in inlined_names if len(files_by_name[name]) > 1 and may_be_local(name)}


def _lacks_linkage_name(inline_stack: list[SourceLocation]) -> bool:
    """Return whether `inline_stack` is C++ and has an inlined function with an unreliable name."""
    return any(
        not location.function.startswith(MANGLED_PREFIXES)
        or location.function == inline_stack[0].function
        for location in inline_stack[1:]
    ) and any(map(_is_cpp_location, inline_stack))


@lru_cache(maxsize=1 << 12)
def _is_cpp_location(location: SourceLocation) -> bool:
    """Return whether the file or the function name of `location` shows that it is C++."""
    file = location.file or ""
    if location.function.startswith("_Z") or file.endswith(_CPP_SUFFIXES):
        return True
    # A template that is instantiated with a lambda has no linkage name, and its file may be `.h`.
    return not file.endswith(".rs") and bool(_CPP_NAME.match(location.function))


def _assign_disambiguators(declarations: set[Declaration]) -> dict[Declaration, int]:
    """Assign numbers from 0 to the `declarations` of each name, in order of file and line."""
    locations_by_name: dict[str, Interner[tuple[str, int]]] = defaultdict(Interner)
    disambiguators = {}
    for declaration in sorted(declarations):
        name = declaration.name
        # The linker merges the copies of an external function, wherever each was declared.
        if not may_be_local(name):
            disambiguators[declaration] = 0
        else:
            location_ids = locations_by_name[demangle_symbol(name)]
            disambiguators[declaration] = location_ids[declaration.file, declaration.line]
    return disambiguators
