"""What a raster declares about the values of a band."""

from rasterio.enums import MaskFlags
from rasterio.io import DatasetReader

from canopy_bench.io.values.encoding import Tags
from canopy_bench.io.values.target import metres_in


def tags_of(raster: DatasetReader, band: int, default_unit: float | None = None) -> Tags:
    name, unit = raster.descriptions[band - 1] or "", metres_in(raster.units[band - 1] or "") or default_unit
    if not metres_in(name) and raster.crs and "foot" in raster.crs.linear_units.lower():
        name = "a CRS in feet"  # Lidar on such a grid is mostly in feet too.
    has_nodata = MaskFlags.all_valid not in raster.mask_flag_enums[band - 1]
    return Tags(raster.scales[band - 1], raster.offsets[band - 1], unit, name, has_nodata)
