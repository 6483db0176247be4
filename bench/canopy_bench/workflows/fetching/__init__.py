"""`bench fetch`: from a place and a year to a task. Only this package needs the extra `fetch`."""

from importlib.util import find_spec

from canopy_bench.core.errors import InputError

if not (find_spec("pystac_client") and find_spec("planetary_computer")):
    raise InputError(
        'Fetching needs pystac-client and planetary-computer. In a clone, run: pip install ".[fetch]". '
        "Elsewhere: pip install pystac-client planetary-computer"
    )
