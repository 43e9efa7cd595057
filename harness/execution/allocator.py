"""Spend less time on managing memory: in glibc's allocator, and in Python's garbage collector."""

import atexit
import ctypes
import gc
import platform
import time

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
GIB = 2**30
TIDY_SECONDS = 30
OBJECTS_A_COLLECTION = 10_000
_tidied: list[float] = []
"""When, if freed memory is kept at all."""


def keep_freed_memory() -> None:
    """Otherwise each pass maps and zeroes its memory afresh. This holds for the whole process."""
    if platform.libc_ver()[0] == "glibc":
        for setting in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, GIB)
        _tidied[:] = [time.monotonic()]


def collect_garbage_seldom() -> None:
    """Otherwise a tenth of a small run goes to searching the libraries' objects, on import and at exit."""
    gc.set_threshold(OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)


def tidy_now_and_then() -> None:
    """Hand back what is free: work of another shape leaves holes that the next cannot use."""
    if _tidied and time.monotonic() - _tidied[0] > TIDY_SECONDS:
        ctypes.CDLL(None).malloc_trim(0)
        _tidied[0] = time.monotonic()
