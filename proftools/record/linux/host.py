"""The architecture of the machine that records."""

import platform

from proftools.symbols.unwind.architectures import ARCHITECTURE_BY_NAME, X86_64

HOST_ARCHITECTURE = ARCHITECTURE_BY_NAME.get(platform.machine(), X86_64)
"""On any other machine, `check_platform` rejects the recording before this value is used."""
