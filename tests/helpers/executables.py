"""Helpers that compile test executables and inspect them with binutils."""

import re
import subprocess

import numpy as np

from proftools.symbols.binaries import ModuleIdentity
from proftools.symbols.symbolizer import Symbolizer
from tests.helpers.commands import (
    require_programs,
)

C_SOURCE = """#include <stdio.h>
#include <stdlib.h>
static volatile long sink;
static inline __attribute__((always_inline)) void inner(long n) {
    for (long i = 0; i < n; i++) sink += i;
}
static __attribute__((noipa)) void internal(long n) {
    inner(n);
}
__attribute__((noipa)) void exported(long n) {
    internal(n);
    puts("");
}
int main(int count, char **words) { exported(atol(words[1])); return 0; }
"""


def run_tool(name, *args, **options):
    return subprocess.check_output([require_programs(name), *map(str, args)], text=True, **options)


def compile_program(directory, *flags, source=C_SOURCE, name="app", suffix=".c", compiler="gcc"):
    path = directory / f"{name}{suffix}"
    path.write_text(source)
    run_tool(compiler, "-g", "-O1", "-fno-omit-frame-pointer", *flags, path, "-o", directory / name)
    return directory / name


def read_label_offsets(path):
    """Return the file offset of each label in `path`, according to objdump."""
    labels = re.findall(
        r"(?m)^\w+ <(.*)> \(File Offset: (\w+)\):$", run_tool("objdump", "-dF", path)
    )
    return {name: int(offset, 16) for name, offset in labels}


def symbolize_names(module, file_offsets, symbolizer=None):
    module = module if isinstance(module, ModuleIdentity) else ModuleIdentity(str(module))
    result = (symbolizer or Symbolizer()).symbolize(module, np.array(list(file_offsets), np.int64))
    return [";".join(frame.name for frame in result.frame_lists[i]) for i in result.ids]


def read_build_id(path):
    return re.search(r"Build ID: (\w+)", run_tool("readelf", "-n", path))[1]
