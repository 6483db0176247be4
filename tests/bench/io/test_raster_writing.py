import shutil

import numpy as np
import pytest
import rasterio
from rasterio.windows import Window

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.rasters.writing import Format, write_geotiff


def cut_short(path):
    path.write_bytes(path.read_bytes()[:2000])
    return path


def blanked(path):
    copy = shutil.copy(path, path.with_name("copy.tif"))
    with rasterio.open(copy, "r+") as raster:
        raster.write(np.zeros((1, 1, 1), "f4"), window=Window(299, 299, 1, 1))
    return copy


@pytest.mark.parametrize("damage", [cut_short, blanked])
def test_when_a_raster_does_not_read_back_as_written_then_that_is_an_error(tmp_path, damage):
    parts = [(Window(0, 0, 300, 300), np.ones((1, 300, 300), "f4"))]
    arguments = tmp_path / "a.tif", "The map", Grid(300, 300, "EPSG:32633"), Format({"height": "m"}), parts
    write_geotiff(*arguments)
    with pytest.raises(InputError, match=r"The map .* disk space"):
        write_geotiff(*arguments, convert=damage)
