"""The one way to turn down bad input."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""The errors of a disk that takes no more."""


class Refusal(Exception):
    """Bad input. The message names the place, the cause and the way out; the exit status is 2.

    Example:
        >>> harness.explain("gradcam", network, images, layr="0")
        Traceback (most recent call last):
        harness.refusal.Refusal: gradcam.layr: unknown option. Did you mean "layer"?
    """


@contextmanager
def refusing(place: str) -> Iterator[None]:
    """Turn a lower package's ValueError into a refusal that says where the suite causes it."""
    try:
        yield
    except ValueError as error:
        option = getattr(error, "option", None)
        raise Refusal(f"{place}.{option}: {error}" if option else f"{place}: {error}") from error
