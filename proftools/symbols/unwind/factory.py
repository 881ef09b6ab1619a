"""Creation of an unwinder that uses the binaries of a symbolizer."""

from collections.abc import Callable

from proftools.symbols.address_space.mappings import Mapping
from proftools.symbols.binaries import ModuleIdentity
from proftools.symbols.elf.file import AddressArray
from proftools.symbols.symbolizer import Symbolizer
from proftools.symbols.unwind.unwinder import Unwinder


def create_unwinder(
    symbolizer: Symbolizer,
    get_module: Callable[[Mapping], ModuleIdentity],
    *,
    prefetch_locations: bool = False,
) -> Unwinder:
    """Return an unwinder that opens the module `get_module(mapping)` through `symbolizer`.

    With `prefetch_locations`, source lines and inlined functions are looked up during unwinding.
    """

    def prefetch_addresses(mapping: Mapping, addresses: AddressArray) -> None:
        if prefetch_locations:
            symbolizer.prefetch_source_locations(get_module(mapping), addresses)

    return Unwinder(
        lambda mapping: symbolizer.open_binary(get_module(mapping)),
        lambda mapping: symbolizer.find_debug_file(get_module(mapping), ".debug_frame"),
        prefetch_addresses,
    )
