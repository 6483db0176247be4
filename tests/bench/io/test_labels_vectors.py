import json
import struct
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pytest
from pyproj import CRS, Transformer

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels import LabelOptions, read_labels
from tests.bench.io.gedi_files import shot_numbers, wkb_points, write_points

pytestmark = pytest.mark.filterwarnings("ignore:Normalized/laundered", "ignore:'crs' was not provided")

LON, LAT = [-92.0, -92.001, -92.002], [32.5, 32.501, 32.502]
X, Y = Transformer.from_crs(4326, 3857, always_xy=True).transform(LON, LAT)
SHOTS = shot_numbers(20659, 5, range(3)).tolist()
FIELDS = {
    "RH98": ["1.5", "0", "7"],
    "shot_number": [SHOTS[0], None, SHOTS[2]],
    "quality_flag": [1, 1, 0],
    "degrade_flag": [0, 0, 0],
    "sensitivity": [0.99, 0.98, 0.97],
}


def read(path, **options):
    return read_labels([path], LabelOptions(height="rh98", **options))


def assert_expected(labels):
    np.testing.assert_allclose(labels.frame[["lon", "lat", "label"]].T, [LON[:2], LAT[:2], [1.5, 0]], atol=1e-9, rtol=0)
    assert labels.frame.shot_number.dropna().tolist() == SHOTS[:1]
    assert (labels.dropped, labels.notes) == ({"low_quality": 1}, [])


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "shp"])
def test_when_a_layer_is_projected_then_it_gives_longitude_latitude_and_exact_shots(tmp_path, suffix):
    labels = read(write_points(tmp_path / f"a.{suffix}", X, Y, FIELDS, "EPSG:3857"), keep=("sensitivity",))
    assert_expected(labels)
    assert labels.frame.sensitivity.tolist() == [0.99, 0.98]


def test_when_a_shapefile_is_zipped_then_it_is_read(tmp_path):
    write_points(tmp_path / "a.shp", X, Y, FIELDS, "EPSG:3857")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for part in tmp_path.glob("a.*"):
            archive.write(part, f"export/{part.name}")
    assert_expected(read(tmp_path / "all.zip"))


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "shp"])
def test_when_a_projected_layer_has_no_crs_then_the_option_settles_it(tmp_path, suffix):
    path = write_points(tmp_path / f"a.{suffix}", X, Y, FIELDS, None)
    with pytest.raises(InputError, match=r"projected.*--crs"):
        read(path)
    assert_expected(read(path, crs="EPSG:3857"))


@pytest.mark.parametrize(
    ("points", "column"),
    [
        (wkb_points(X, Y), {"crs": CRS(3857).to_json_dict()}),
        ([struct.pack(">BI3d", 0, 1001, x, y, 9) for x, y in zip(LON, LAT, strict=True)], {}),
        ([{"x": x, "y": y} for x, y in zip(LON, LAT, strict=True)], {"encoding": "point"}),
    ],
)
def test_when_a_table_is_geoparquet_then_its_points_and_crs_are_used(tmp_path, points, column):
    geo = {"primary_column": "geom", "columns": {"geom": {"encoding": "WKB"} | column}}
    pq.write_table(pa.table({**FIELDS, "geom": points}, metadata={"geo": json.dumps(geo)}), tmp_path / "a.parquet")
    assert_expected(read(tmp_path / "a.parquet"))


def test_when_qgis_exports_points_as_wkt_then_they_are_read(tmp_path):
    (tmp_path / "a.csv").write_text('WKT,rh98\n"POINT (-92 32.5)",3\n"MULTIPOINT Z ((-91 32 7))",4\n')
    frame = read(tmp_path / "a.csv", crs="EPSG:4326").frame
    assert frame[["lon", "lat"]].to_numpy().tolist() == [[-92, 32.5], [-91, 32]]


def test_when_a_geopackage_has_two_layers_then_one_must_be_named(tmp_path):
    path = write_points(tmp_path / "a.gpkg", LAT, LAT, FIELDS, layer="plots")
    write_points(path, LON, LAT, FIELDS, layer="shots")
    with pytest.raises(InputError, match="plots, shots with --layer"):
        read(path)
    assert_expected(read(path, layer="shots"))


def test_when_features_are_lines_then_coordinate_columns_must_be_named(tmp_path):
    line = struct.pack("<BII4d", 1, 2, 2, 0, 0, 1, 1)
    table = pa.table({**FIELDS, "lon": LON, "lat": LAT, "geometry": [line] * 3})
    path = tmp_path / "a.gpkg"
    pyogrio.write_arrow(table, path, geometry_name="geometry", geometry_type="LineString", crs="EPSG:3857")
    with pytest.raises(InputError, match=r"not a single point.*--lon"):
        read(path)
    assert_expected(read(path, lon="lon", lat="lat"))


def test_when_two_names_are_cut_to_the_same_then_neither_is_guessed(tmp_path):
    path = write_points(tmp_path / "a.shp", LON, LAT, {"canopy_height_a": X, "canopy_height_b": Y})
    with pytest.raises(InputError, match="'canopy_hei' or 'canopy_h_1'"):
        read_labels([path], LabelOptions(height="canopy_height_b"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("cut", ["gpkg", "geojson", "shp", "dbf", "shx"])
def test_when_a_layer_is_truncated_then_the_error_says_so(tmp_path, cut):
    path = write_points(tmp_path / f"a.{'shp' if cut in ('dbf', 'shx') else cut}", LON, LAT, FIELDS)
    part = path.with_suffix(f".{cut}")
    part.write_bytes(part.read_bytes()[: part.stat().st_size * 4 // 5])
    with pytest.raises(InputError, match="truncated"):
        read(path)
