"""`bench fetch`: from a place and a year to a task. Only this needs the extra `fetch`."""

from canopy_bench.core.errors import InputError

try:
    import planetary_computer  # noqa: F401
    import pystac_client  # noqa: F401
except ImportError as error:
    raise InputError(
        f'Fetching needs the extra `fetch` ({error}). In a clone, run: pip install ".[fetch]". '
        "Elsewhere: pip install pystac-client planetary-computer"
    ) from error
