import json
import zipfile

import numpy as np
import pyarrow as pa
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from canopy_bench import InputError
from canopy_bench.io.rasters.cover import pixel_cover
from canopy_bench.io.vectors.areas import read_areas
from tests.bench.io.raster_fixtures import UTM
from tests.stands import on_grid, write_polygons

WITH_A_HOLE = shapely.box(0, 0, 30, 20).difference(shapely.box(5, 5, 15, 15))
SHAPES = on_grid([WITH_A_HOLE, shapely.MultiPolygon([shapely.box(0, 0, 10, 10), shapely.box(20, 0, 30, 10)])])


@given(st.integers(0, 10**6), st.booleans())
def test_when_pixels_are_covered_then_each_share_is_that_of_shapelys_intersection(seed, on_edges):
    points = np.random.default_rng(seed).uniform(-4, 5, (2, 7, 2))
    one, other = shapely.convex_hull(shapely.multipoints(points.round() if on_edges else points))
    parts = [part for part in shapely.get_parts(one.symmetric_difference(other)) if part.area]
    polygon = shapely.MultiPolygon(parts)
    window, cover = pixel_cover(polygon)
    row, col = np.indices(cover.shape) + np.reshape([window.row, window.col], (2, 1, 1))
    expected = shapely.area(shapely.intersection(polygon, shapely.box(col, row, col + 1, row + 1)))
    np.testing.assert_allclose(cover, expected, atol=1e-8)
    assert cover.sum() == pytest.approx(polygon.area)


@pytest.mark.parametrize(("name", "crs"), [("a.gpkg", "EPSG:3857"), ("a.geojson", "EPSG:4326"), ("a.shp", "EPSG:2240")])
def test_when_polygons_are_in_any_format_and_crs_then_their_areas_are_true_hectares(tmp_path, name, crs):
    areas = read_areas(write_polygons(tmp_path / name, SHAPES, to=crs))
    # UTM shrinks lengths by 0.99968 here.
    assert areas.hectares() == pytest.approx(np.array([5, 2]) / 0.99968**2, rel=1e-4)
    assert shapely.area(shapely.symmetric_difference(areas.in_crs(UTM), SHAPES)).max() < 20


def test_when_a_polygon_is_a_degree_wide_then_its_edges_follow_the_parallels(tmp_path):
    areas = read_areas(write_polygons(tmp_path / "a.gpkg", [shapely.box(179.5, 60, 180.5, 61)], "EPSG:4326"))
    eccentricity, sines = 0.0818191908426, np.sin(np.radians([60, 61]))
    zone = sines / (1 - (eccentricity * sines) ** 2) + np.arctanh(eccentricity * sines) / eccentricity
    assert areas.hectares() == pytest.approx(np.diff(zone) * 6_356_752.314**2 * np.pi / 360 / 1e4, rel=1e-6)


def test_when_a_shapefile_is_zipped_or_lacks_its_prj_then_it_is_read_or_asks_for_the_crs(tmp_path):
    path = write_polygons(tmp_path / "a.shp", SHAPES)
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for part in tmp_path.glob("a.*"):
            archive.write(part, part.name)
    hectares = read_areas(tmp_path / "all.zip").hectares()
    with pytest.raises(InputError, match="declares the CRS"):
        read_areas(path, crs="EPSG:32617")
    path.with_suffix(".prj").unlink()
    with pytest.raises(InputError, match=r"names no CRS.*--crs"):
        read_areas(path)
    with pytest.raises(InputError, match="is not a CRS"):
        read_areas(path, crs="utm")
    assert read_areas(path, crs=UTM).hectares() == pytest.approx(hectares)


def test_when_a_geojson_is_projected_without_saying_so_then_it_asks_for_the_crs(tmp_path):
    feature = {"type": "Feature", "id": 17, "properties": {}, "geometry": SHAPES[0].__geo_interface__}
    (path := tmp_path / "a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    with pytest.raises(InputError, match=r"not longitudes and latitudes.*--crs"):
        read_areas(path)
    areas = read_areas(path, crs=UTM)
    assert areas.hectares() == pytest.approx([5], rel=1e-3)
    assert areas.name(0) == "Polygon 1 (17)"


def test_when_a_geopackage_has_several_layers_then_one_is_named_and_its_key_is_kept(tmp_path):
    path = write_polygons(tmp_path / "a.gpkg", SHAPES[:1], layer="project")
    attributes = {"standid": [70, 90], "age": pa.array([None, 2**60 + 1])}
    write_polygons(path, SHAPES, layer="stands", attributes=attributes, layer_options={"FID": "standid"})
    with pytest.raises(InputError, match="project, stands with --layer"):
        read_areas(path)
    assert read_areas(path, "stands").attributes.to_pydict() == {"standid": [70, 90], "age": [None, 2**60 + 1]}


@pytest.mark.parametrize("name", ["a.gpkg", "a.geojson", "a.shp"])
def test_when_a_file_is_cut_short_then_it_is_refused(tmp_path, name):
    path = write_polygons(tmp_path / name, SHAPES)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="truncated"):
        read_areas(path)


def test_when_gdal_would_skip_a_feature_then_the_file_is_refused(tmp_path):
    path = write_polygons(tmp_path / "a.geojson", SHAPES, to="EPSG:4326")
    path.write_text(path.read_text().replace('"Feature"', '"feature"', 1))
    with pytest.raises(InputError, match="1 of the 2 features"):
        read_areas(path)


def test_when_a_file_holds_only_points_then_it_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no polygon"):
        read_areas(write_polygons(tmp_path / "a.gpkg", shapely.centroid(SHAPES)))


def test_when_a_shapefile_names_no_encoding_then_its_text_is_latin_1(tmp_path):
    path = write_polygons(tmp_path / "a.shp", SHAPES, attributes={"name": ["Ähtäri", "b"]}, encoding="ISO-8859-1")
    path.with_suffix(".cpg").unlink()
    assert read_areas(path).name(0) == "Polygon 1 (Ähtäri)"
