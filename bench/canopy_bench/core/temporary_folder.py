"""The system's folder for temporary files, which is often a small disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import gettempdir

from canopy_bench.core.errors import InputError


def unwritable(error: OSError) -> InputError:
    return InputError(
        f"Temporary files cannot be written in {gettempdir()} ({error.strerror}). "
        "Free some space there, or set TMPDIR to a folder on a larger disk."
    )


@contextmanager
def writing_there() -> Iterator[None]:
    """The error of a file without a name would not say which disk is full."""
    try:
        yield
    except OSError as error:
        raise unwritable(error) from error
