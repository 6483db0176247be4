"""What a raster says about the unit of its heights."""

from rasterio.io import DatasetReader

from canopy_bench.io.values.units import unit_named


def stated_unit(raster: DatasetReader, band: int) -> str:
    """The band's unit, else one in its description, else the CRS's: lidar on a grid in feet is mostly in feet."""
    description = raster.descriptions[band - 1] or ""
    if unit := raster.units[band - 1] or (description if unit_named(description) else ""):
        return str(unit)
    return f"a CRS in {raster.crs.linear_units.removesuffix('_US')}" if raster.crs else ""
