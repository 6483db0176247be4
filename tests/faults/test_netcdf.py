"""netCDF files in any order and direction of dimensions, as maps, labels and imagery."""

from itertools import permutations

import h5py
import numpy as np
import pandas as pd
import pytest
import rasterio.shutil
from pyproj import CRS
from scipy.io import netcdf_file

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Window
from canopy_bench.io.labels import LabelOptions, read_labels
from canopy_bench.io.maps.published import PublishedMap
from canopy_bench.io.maps.sampling import sample_map
from canopy_bench.io.values import Target
from canopy_evaluators.scheme import Scheme
from tests.bench.io.raster_fixtures import NORTH, TEN_METRES, UTM, WEST, centres, open_imagery, read_whole, write_raster

CUBE = np.random.default_rng(0).uniform(5, 30, (3, 20, 24)).astype(np.float32)
HEIGHT = CUBE[0]
X, Y = WEST + 5 + 10 * np.arange(24), NORTH - 5 - 10 * np.arange(20)
STALE = {"crs_wkt": CRS(UTM).to_wkt("WKT1_GDAL"), "GeoTransform": f"{WEST - 320} 10 0 {NORTH + 320} 0 -10"}


def write_classic(path, axes, variables, mapping=STALE, units=None):
    """`variables` has the values and attributes of each. All lie on all `axes`."""
    with netcdf_file(path, "w") as file:
        for name, coordinates in axes.items():
            file.createDimension(name, len(coordinates))
            file.createVariable(name, coordinates.dtype, (name,))[:] = coordinates
            file.variables[name].units = units or "unknown"
        if mapping:
            variables = {"spatial_ref": (np.int32(0), mapping)} | variables
        for name, (values, attributes) in variables.items():
            variable = file.createVariable(name, values.dtype, tuple(axes) if values.ndim else ())
            variable.data[...] = values
            for key, value in attributes.items():
                setattr(variable, key, np.float64(value) if type(value) is float else value)
    return path


def write_hdf5(path, axes, variables):
    with h5py.File(path, "w", track_order=True) as file:
        file.create_dataset("spatial_ref", data=0).attrs.update(STALE)
        for name, coordinates in axes.items():
            file.create_dataset(name, data=coordinates).make_scale(name)
        for name, (values, attributes) in variables.items():
            variable = file.create_dataset(name, data=values, compression="gzip")
            variable.attrs.update(attributes)
            for dimension, axis in zip(variable.dims, axes, strict=True):
                dimension.attach_scale(file[axis])
    return path


def stored(write, path, cube, order, flipped):
    axes = {"time": np.arange(len(cube), dtype=float), "y": Y, "x": X}
    cube = np.flip(cube, [list(axes).index(name) for name in flipped])
    cube = cube.transpose([list(axes).index(name) for name in order])
    axes = {name: axes[name][:: -1 if name in flipped else 1] for name in order}
    return write(path, axes, {"height": (cube, {"grid_mapping": "spatial_ref"})})


def on_map(path, lon, lat):
    return sample_map(PublishedMap([path]), lon, lat, Target.of(Scheme())).columns


@pytest.mark.parametrize("write", [write_classic, write_hdf5])
@pytest.mark.parametrize("order", list(permutations(("time", "y", "x"))), ids=",".join)
def test_when_dimensions_are_in_any_order_and_direction_then_the_coordinates_place_each_value(tmp_path, write, order):
    lon, lat = centres(*np.indices(HEIGHT.shape).reshape(2, -1))
    for flipped in ("", "x", "y", "xy"):
        path = stored(write, tmp_path / f"one{flipped}.nc", CUBE[:1], order, flipped)
        np.testing.assert_array_equal(on_map(path, lon[30:90], lat[30:90])["prediction"], HEIGHT.ravel()[30:90])
        labels = read_labels([path], LabelOptions()).frame
        np.testing.assert_allclose(labels[["lon", "lat", "label"]].T, [lon, lat, HEIGHT.ravel()], atol=1e-9, rtol=0)

        stored(write, tmp_path / f"all{flipped}.nc", CUBE, order, flipped)
        dates = ", ".join(f'{{path = "all{flipped}.nc", bands = {number}}}' for number in (1, 2, 3))
        (scene,), _ = open_imagery(tmp_path, f"series = [{dates}]")
        assert scene.grid.transform == TEN_METRES[:6]
        np.testing.assert_array_equal(scene.read(Window(2, 3, 5, 7))[0], CUBE[:, 2:7, 3:10])


@pytest.mark.parametrize(
    ("axes", "values", "scored"),
    [({"y": Y[4:], "x": X[4:]}, HEIGHT[4:, 4:], 16 * 20), ({"x": X, "y": Y}, HEIGHT.T, 20 * 24)],
    ids=["cut", "transposed"],
)
def test_when_a_map_keeps_a_stale_geotransform_then_it_scores_by_its_coordinates(bench, quick, axes, values, scored):
    write_classic("map.nc", axes, {"height": (values, {"grid_mapping": "spatial_ref"})})
    lon, lat = centres(*np.indices(HEIGHT.shape).reshape(2, -1))
    pd.DataFrame({"lon": lon, "lat": lat, "label": HEIGHT.ravel()}).to_csv("labels.csv", index=False)
    (record,) = bench("score", "--map", "map.nc", "--labels", "labels.csv", "--json").records.values()
    assert record["labels"]["scored"] == scored
    assert record["metrics"]["mae"]["value"] == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("form", ["NC", "NC2", "NC4"])
def test_when_gdal_wrote_the_file_then_it_reads_as_its_geotiff(tmp_path, form):
    values = (8 * CUBE).astype(np.uint8)
    values[:, 3, 4] = 254
    tiff = write_raster(tmp_path / "a.tif", values, nodata=254, scale=0.5, offset=2)
    rasterio.shutil.copy(tiff, tmp_path / "a.nc", driver="netCDF", format=form)
    ((one,), _), ((other,), _) = (open_imagery(tmp_path, f'rasters = "a.{suffix}"') for suffix in ("tif", "nc"))
    assert other.grid.transform == one.grid.transform
    assert CRS(other.grid.crs).equals(UTM)
    np.testing.assert_array_equal(read_whole(other), read_whole(one))


def test_when_axes_are_degrees_in_float32_and_variables_are_a_mean_and_an_sd_then_both_are_sampled(tmp_path):
    lon, lat = (179.995 + 0.001 * np.arange(24) + 180) % 360 - 180, 60 + 0.001 * np.arange(20)
    packed = (100 * HEIGHT).astype(np.int16)
    packed[0, :2] = -7, -8
    about = {"scale_factor": 0.01, "_FillValue": np.int16(-7), "missing_value": np.int16(-8)}
    axes = {"lat": lat.astype(np.float32), "lon": lon.astype(np.float32)}
    path = write_classic(tmp_path / "a.nc", axes, {"mean": (packed, about), "sd": (CUBE[1] / 10, {})}, mapping=None)
    columns = on_map(path, lon, np.full(24, lat[0]))
    np.testing.assert_allclose(columns["mean"], [np.nan, np.nan, *packed[0, 2:] / 100])
    np.testing.assert_allclose(columns["sd"][2:], CUBE[1, 0, 2:] / 10)


def test_when_axes_are_in_kilometres_and_the_crs_in_cf_parameters_then_labels_are_placed(tmp_path):
    mapping = {key: value for key, value in CRS(UTM).to_cf().items() if key != "crs_wkt"}
    path = write_classic(tmp_path / "a.nc", {"y": Y / 1000, "x": X / 1000}, {"h": (HEIGHT, {})}, mapping, "km")
    np.testing.assert_allclose(read_labels([path], LabelOptions()).frame.loc[0, ["lon", "lat"]].tolist(), centres(0, 0))


def test_when_variables_lie_on_two_grids_then_imagery_aligns_them(tmp_path):
    with h5py.File(path := write_hdf5(tmp_path / "a.nc", {"y": Y, "x": X}, {"red": (HEIGHT, {})}), "a") as file:
        coarse = file.create_dataset("coarse/swir", data=np.arange(120.0).reshape(10, 12))
        for dimension, name, values in zip(coarse.dims, "yx", (Y[::2] - 5, X[::2] + 5), strict=True):
            dimension.attach_scale(file.create_dataset(f"coarse/{name}", data=values))
    (scene,), _ = open_imagery(tmp_path, f'rasters = "{path.name}"')
    assert scene.layout.bands == ("red", "coarse/swir")
    assert read_whole(scene)[1, 0, 1:3, 1:3].mean() == pytest.approx(6.5)


def test_when_a_column_was_cut_out_or_the_file_is_truncated_then_it_is_refused(tmp_path):
    path = write_classic(tmp_path / "a.nc", {"y": Y, "x": np.delete(X, 9)}, {"h": (HEIGHT[:, 1:], {})})
    with pytest.raises(InputError, match=r"'x' do not rise or fall in even steps"):
        read_labels([path], LabelOptions())
    for write in (write_classic, write_hdf5):
        path = write(tmp_path / f"{write.__name__}.nc", {"y": Y, "x": X}, {"h": (HEIGHT, {})})
        path.write_bytes(path.read_bytes()[:-500])
        with pytest.raises(InputError, match="truncated"):
            read_labels([path], LabelOptions())


def test_when_a_variable_has_a_valid_range_but_no_fill_then_values_outside_are_no_labels(tmp_path):
    values = np.where(HEIGHT > 25, 120, HEIGHT).astype(np.int16)
    path = write_classic(tmp_path / "a.nc", {"y": Y, "x": X}, {"h": (values, {"valid_range": np.int16([0, 60])})})
    assert read_labels([path], LabelOptions()).frame["label"].tolist() == values[values < 120].tolist()
