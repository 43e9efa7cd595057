"""Keep glibc from handing every freed activation back to the kernel."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
GIB = 2**30


def keep_freed_memory() -> None:
    """Otherwise each pass maps and zeroes its memory afresh. This holds for the whole process."""
    if platform.libc_ver()[0] == "glibc":
        for setting in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, GIB)
