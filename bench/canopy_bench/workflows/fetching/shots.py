"""Downloads and counts a fetched task's GEDI shots."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.io.catalogues import gedi
from canopy_bench.io.catalogues.earthdata import Granule, Login
from canopy_bench.io.catalogues.remote_file import RemoteFile
from canopy_bench.io.catalogues.remote_hdf5 import LEAST_BYTES
from canopy_bench.io.catalogues.web import Web
from canopy_bench.workflows.fetching.labels import USUAL_HEIGHT, count_labels, label_options
from canopy_bench.workflows.fetching.manifest import BIOMASS, Order
from canopy_bench.workflows.fetching.place import ORDER, Place

_OTHER_LABELS = "give your own --labels, or fetch imagery alone with --without labels"


def gedi_height(asked: object, place: Place) -> str:
    """Returns the column that `--height` names, if GEDI has it and reaches the place."""
    height = str(asked or USUAL_HEIGHT).strip().lower()
    if not re.fullmatch(f"rh(100|[1-9]?[0-9])|{BIOMASS}", height):
        raise InputError(f"GEDI has no --height '{printable(height)}'. Give rh0 to rh100, or {BIOMASS} for biomass.")
    _, south, _, north = place.degrees
    if south > gedi.REACH_DEGREES or north < -gedi.REACH_DEGREES:
        raise InputError(
            f"GEDI reaches only 51.6 degrees north and south, and not the {place}. If that is the place, "
            f"{_OTHER_LABELS}. If not: {ORDER}"
        )
    return height


def no_shots(order: Order, year: int, what: str = "no shots") -> InputError:
    return InputError(
        f"GEDI has {what} of {year} in the {order.place}. It began in April 2019, and was off from March 2023 to April "
        f"2024. Choose another --year or a wider place, {_OTHER_LABELS}. If that is not the place: {ORDER}"
    )


def write_shots(path: Path, order: Order, year: int, web: Web, login: Login, granules: Sequence[Granule]) -> None:
    """Writes the year's shots in the place. Downloads are kept beside `path`, for a later fetch to go on from."""
    login.log_in([granule.address for granule in granules])
    files = [RemoteFile(web, login, granule.address, path.parent, LEAST_BYTES) for granule in granules]
    tables = gedi.read_shots(web, files, order.product, order.place.degrees, year)
    if not tables:
        raise no_shots(order, year)
    pd.concat(tables).to_parquet(path, index=False)


def count_good_shots(path: Path, order: Order, year: int) -> int:
    counts = count_labels([path], label_options(order.label_keys), order.place)
    if not counts.inside:
        dropped = ", ".join(f"{reason} {count:,}" for reason, count in counts.dropped.most_common())
        raise no_shots(order, year, f"no good shots (dropped: {dropped})" if dropped else "no good shots")
    return counts.inside
