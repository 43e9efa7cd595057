"""Keep glibc from handing every freed activation back to the kernel."""

import ctypes
import platform
import time

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
GIB = 2**30
TIDY_SECONDS = 30
_tidied: list[float] = []
"""When, if freed memory is kept at all."""


def keep_freed_memory() -> None:
    """Otherwise each pass maps and zeroes its memory afresh. This holds for the whole process."""
    if platform.libc_ver()[0] == "glibc":
        for setting in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, GIB)
        _tidied[:] = [time.monotonic()]


def tidy_now_and_then() -> None:
    """Hand back what is free: work of another shape leaves holes that the next cannot use."""
    if _tidied and time.monotonic() - _tidied[0] > TIDY_SECONDS:
        ctypes.CDLL(None).malloc_trim(0)
        _tidied[0] = time.monotonic()
