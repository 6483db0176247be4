"""Small GeoTIFFs, written in the true format."""

import numpy as np
import rasterio
from affine import Affine
from pyproj import Transformer

from canopy_bench.io.imagery.raster_scene import open_scenes
from canopy_bench.io.imagery.scene import Window
from canopy_bench.io.labels.reading import as_frame, as_labels, chip_labels
from canopy_bench.io.labels.source import Findings, joined
from canopy_bench.tasks.file.reading import read_task_file

UTM = "EPSG:32616"
WEST, NORTH = 580_000.0, 1_500_000.0


def north_up(size=10.0, west=WEST, north=NORTH):
    return Affine(size, 0, west, 0, -size, north)


TEN_METRES = north_up()


def write_raster(
    path,
    array,
    crs=UTM,
    transform=TEN_METRES,
    nodata=None,
    scale=None,
    offset=None,
    descriptions=None,
    mask=None,
    unit=None,
    driver="GTiff",
    **creation_options,
):
    """`array` is (height, width) or (bands, height, width); `mask` is true where there is data."""
    array = np.asarray(array)
    array = array.reshape(-1, *array.shape[-2:])
    count, height, width = array.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    profile = {"count": count, "height": height, "width": width, "dtype": array.dtype, "nodata": nodata}
    with rasterio.open(path, "w", driver, crs=crs, transform=transform, **profile, **creation_options) as out:
        out.write(array)
        if scale is not None:
            out.scales = [scale] * count
        if offset is not None:
            out.offsets = [offset] * count
        if descriptions is not None:
            out.descriptions = descriptions
        if unit is not None:
            out.units = [unit] * count
        if mask is not None:
            out.write_mask(mask)
    return path


def centres(rows, cols, crs=UTM, transform=TEN_METRES, to="EPSG:4326"):
    """(x, y) of pixel centres, by default as longitude and latitude."""
    x = transform.c + transform.a * (np.asarray(cols) + 0.5)
    y = transform.f + transform.e * (np.asarray(rows) + 0.5)
    return Transformer.from_crs(crs, to, always_xy=True).transform(x, y)


def open_imagery(folder, keys):
    """The scenes and the notes of a task file with these keys under [imagery]."""
    (folder / "imagery.toml").write_text(f"[imagery]\n{keys}")
    scenes, notes = open_scenes(read_task_file(folder / "imagery.toml", need_labels=False).scenes)
    return scenes, " ".join(notes)


def read_whole(scene):
    return scene.read(Window(0, 0, scene.grid.height, scene.grid.width))


def read_chip_labels(chips, options, target=None):
    findings = Findings()
    return as_labels(as_frame(joined(list(chip_labels(chips, options, target, findings)))), findings)
