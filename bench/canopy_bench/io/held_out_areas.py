"""The polygons that a task holds out, as one shape."""

from pathlib import Path

import numpy as np
import shapely

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.io.areas import read_areas
from canopy_bench.io.rasters.geometry import LON_LAT, transformer
from canopy_bench.io.vectors.formats import FORMATS

_KEY = "[split] hold_out_areas"
_REMEDY = f"Give {FORMATS} that has one layer of polygons, and names its CRS."


class HeldOutAreas:
    def __init__(self, path: Path) -> None:
        try:
            areas = read_areas(path)
        except InputError as error:
            # The reader's remedies are options of a command, which a task file does not have.
            message = str(error)
            if " --" in message:
                message = f"{message.partition('. ')[0]}. {_REMEDY}"
            raise InputError(f"{_KEY}: {message}") from error
        if areas.problems:
            number = min(areas.problems)
            raise InputError(f"{_KEY}: {areas.name(number)} of {path} cannot be held out. {areas.problems[number]}")
        self.path, self._crs, self._shape = path, areas.crs, shapely.union_all(areas.polygons)
        self.digest = digest(areas.crs, shapely.to_wkb(self._shape, hex=True))

    def hold(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """A place on an edge is inside."""
        shapely.prepare(self._shape)
        return np.asarray(shapely.intersects_xy(self._shape, *transformer(LON_LAT, self._crs).transform(lon, lat)))
