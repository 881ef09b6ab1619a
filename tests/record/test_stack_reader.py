"""Tests of the mappings with which polled stacks are unwound."""

import ctypes
import mmap
import os
import shutil

import pytest

from proftools.record.linux.host import HOST_ARCHITECTURE
from proftools.record.live_modules import LiveModules
from proftools.record.polling import stack_reader
from proftools.symbols.unwind.factory import create_unwinder
from tests.helpers.recording import build_program


@pytest.mark.parametrize("is_in_new_mapping", [False, True])
def test_stack_reader_mapping_just_after_last_read_reaches_queued_snapshot(
    monkeypatch, tmp_path, is_in_new_mapping
):
    monkeypatch.setattr(stack_reader, "_MAPS_COST_FACTOR", 10**9)
    monkeypatch.setattr(stack_reader, "_MAPS_MAX_AGE_NS", 10**12)
    path = shutil.copy(build_program(), tmp_path)
    modules, pid = LiveModules(inline=False), os.getpid()
    unwinder = create_unwinder(modules.symbolizer, modules.get_module)
    reader = stack_reader.StackReader(modules, unwinder, 64, None)
    registers = [None] * HOST_ARCHITECTURE.register_count
    reader.capture_snapshot(pid, pid, registers, b"")
    protection = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    with (
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, protection) as code,
    ):
        new_address = ctypes.addressof(ctypes.c_char.from_buffer(code))
        old_address = ctypes.cast(ctypes.CDLL(None).pause, ctypes.c_void_p).value
        address = new_address if is_in_new_mapping else old_address
        registers[HOST_ARCHITECTURE.instruction_pointer] = address
        snapshot = reader.capture_snapshot(pid, pid, registers, b"")
        space = snapshot.image.space
        reader.queue_snapshot(snapshot._replace(virtual_size=snapshot.image.virtual_size + 4096))
        assert bool(space.find_mapping(new_address)) == is_in_new_mapping
        monkeypatch.setattr(stack_reader, "_MAPS_COST_FACTOR", 0)
        reader.update_stale_mappings()
        assert space.find_mapping(new_address)
