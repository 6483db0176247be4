"""Polygons and plots, as Google Earth, ArcGIS, QGIS and macOS save them."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import pytest
import shapely
from pyproj import Transformer

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels import LabelOptions, read_labels
from canopy_bench.io.vectors.areas import HeldOutAreas, read_areas
from tests.bench.io.raster_fixtures import UTM, centres
from tests.stands import on_grid, write_polygons

STANDS = on_grid(np.array([shapely.box(10, 10, 40, 30), shapely.box(60, 70, 100, 110)]))
PLOT_PIXELS = np.array([10, 30, 80]), np.array([10, 50, 90])
PLOTS = shapely.buffer(shapely.points(*centres(*PLOT_PIXELS, to=UTM)), 12.62)
HEIGHTS = [10.0, 15.0, 20.0]
TO_DEGREES = Transformer.from_crs(UTM, "EPSG:4326", always_xy=True).transform
SCHEMA = '<Schema name="s" id="s"><SimpleField name="h" type="float"/></Schema>'


def kml_geometry(shape):
    corners = " ".join("{:.9f},{:.9f},350".format(*TO_DEGREES(*xy)) for xy in shapely.get_coordinates(shape))
    if shape.geom_type == "Point":
        return f"<Point><coordinates>{corners}</coordinates></Point>"
    ring = f"<LinearRing><coordinates>{corners}</coordinates></LinearRing>"
    return f"<Polygon><outerBoundaryIs>{ring}</outerBoundaryIs></Polygon>"


def placemark(name, *shapes, data=""):
    geometry = "".join(map(kml_geometry, shapes))
    geometry = f"<MultiGeometry>{geometry}</MultiGeometry>" if len(shapes) > 1 else geometry
    return f"<Placemark><name>{name}</name><ExtendedData>{data}</ExtendedData>{geometry}</Placemark>"


def folder(name, *content):
    return f"<Folder><name>{name}</name>{''.join(content)}</Folder>"


def write_kml(path, *content):
    text = f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{"".join(content)}</Document></kml>'
    if path.suffix == ".kmz":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("doc.kml", text)
    else:
        path.write_text(text, encoding="utf-8")
    return path


def zipped(path, **folders):
    """With the litter of macOS."""
    with zipfile.ZipFile(path, "w") as archive:
        for inside, file in folders.items():
            for part in file.iterdir() if file.is_dir() else file.parent.glob(f"{file.stem}.*"):
                name = part.relative_to(file.parent).as_posix()
                archive.write(part, f"{inside}/{name}")
                archive.writestr(f"__MACOSX/{inside}/._{part.name}", b"\0\5\26\7")
    return path


def shapefile(here, names=("a", "b"), field="name"):
    return write_polygons(here / "stands.shp", STANDS, attributes={field: names})


def with_bytes(path, old, new):
    table = path.with_suffix(".dbf")
    table.write_bytes(table.read_bytes().replace(old, new))
    return path


def without_cpg(path):
    path.with_suffix(".cpg").unlink()
    return path


def mixed_geojson(here):
    shapes = shapely.transform(STANDS, lambda xy: np.column_stack(TO_DEGREES(*xy.T)))
    features = [
        {"type": "Feature", "geometry": shape.__geo_interface__, "properties": {"stand": name}}
        for shape, name in zip(shapes, (1, "=1+1"), strict=True)
    ]
    (here / "mixed.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return here / "mixed.geojson"


def google_earth_project(here):
    pinned = placemark("a", STANDS[0].centroid, STANDS[0], data='<Data name="owner"><value>Ö</value></Data>')
    inner = folder("new", placemark("b", STANDS[1]), folder("empty"))
    return write_kml(here / "a.kmz", placemark("camp", STANDS[0].centroid), folder("old", pinned, inner))


def geodatabase(here):
    table = pa.table({"name": ["a", "b"], "shape": shapely.to_wkb(STANDS)})
    options = {"driver": "OpenFileGDB", "geometry_name": "shape", "geometry_type": "Polygon", "crs": UTM}
    pyogrio.write_arrow(table, here / "forest.gdb", **options)
    return zipped(here / "all.zip", project=here / "forest.gdb")


AREAS = {
    "KML": (lambda here: write_kml(here / "a.kml", *map(placemark, "ab", STANDS)), {"name": ["a", "b"]}),
    "KMZ with folders and pins": (
        google_earth_project,
        {"folder": ["old", "old/new"], "name": ["a", "b"], "owner": ["Ö", None]},
    ),
    "zipped folder": (lambda here: zipped(here / "all.zip", stands=shapefile(here)), {"name": ["a", "b"]}),
    "zipped geodatabase": (geodatabase, {"OBJECTID": [1, 2], "name": ["a", "b"]}),
    "cut text": (
        lambda here: with_bytes(shapefile(here, ["xxxx", "b"]), b"xxxx", "松林".encode()[:4]),
        {"name": ["松\ufffd", "b"]},
    ),
    "cut field name": (
        lambda here: with_bytes(shapefile(here, ["松", "b"], "x" * 10), b"x" * 10, "林分名称".encode()[:10]),
        {"林分名\ufffd": ["松", "b"]},
    ),
    "lost .cpg": (lambda here: without_cpg(shapefile(here, ["Ähtäri", "松"])), {"name": ["Ähtäri", "松"]}),
    "mixed types": (mixed_geojson, {"stand": ["1", "=1+1"]}),
}


@pytest.mark.parametrize("form", AREAS)
def test_when_polygons_come_in_an_ordinary_form_then_they_are_the_same_areas(tmp_path, form):
    write, attributes = AREAS[form]
    areas = read_areas(path := write(tmp_path))
    assert shapely.area(shapely.symmetric_difference(areas.in_crs(UTM), STANDS)).max() < 5
    assert areas.attributes.to_pydict() == attributes
    assert HeldOutAreas(path).hold(*centres([20, 50, 80], [20, 50, 80])).tolist() == [True, False, True]


def test_when_estimates_are_written_for_such_files_then_they_agree_and_hold_no_formula(bench, quick, site, tmp_path):
    assert bench("run", "--task", site, "--head", "forest", "--out", "r").status == 0
    tables = []
    for number, areas in enumerate([shapefile(tmp_path), google_earth_project(tmp_path), mixed_geojson(tmp_path)]):
        for out in (f"{number}.gpkg", f"{number}.csv"):
            ran = bench("estimate", "r/forest", "--task", site, "--areas", areas, "--out", out)
            assert ran.status == 0, ran.err
        tables.append(pd.read_csv(out))
    for table in tables[1:]:
        np.testing.assert_allclose(table["mean"], tables[0]["mean"], atol=0.01)
    assert tables[2]["stand"].tolist() == ["1", "'=1+1"]


@pytest.mark.parametrize("name", ["id", "OGC_FID"])
def test_when_a_field_has_the_name_of_the_features_ids_then_it_is_read(tmp_path, name):
    square = shapely.geometry.mapping(shapely.box(11, 47, 11.01, 47.01))
    features = [{"type": "Feature", "properties": {name: number}, "geometry": square} for number in (7, 9)]
    (path := tmp_path / "stands.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    assert read_areas(path, None, None).attributes[name].to_pylist() == [7, 9]


def test_when_a_folder_of_a_kml_is_named_then_only_it_is_read(tmp_path):
    path = google_earth_project(tmp_path)
    assert read_areas(path, "new").attributes.to_pydict() == {"name": ["b"]}
    with pytest.raises(InputError, match=r"no layer 'newer'.*old, new"):
        read_areas(path, "newer")


def test_when_an_archive_has_two_files_of_one_name_then_one_is_named_by_its_path(tmp_path):
    path = zipped(tmp_path / "all.zip", old=shapefile(tmp_path), new=tmp_path / "stands.shp")
    with pytest.raises(InputError, match=r"new/stands\.shp, old/stands\.shp with --layer"):
        read_areas(path)
    assert len(read_areas(path, "old/stands.shp").polygons) == 2


@pytest.mark.parametrize("name", ["a.kml", "a.kmz"])
def test_when_a_kml_is_cut_short_then_it_is_refused(tmp_path, name):
    path = write_kml(tmp_path / name, *map(placemark, "ab", STANDS))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match="truncated"):
        read_areas(path)


def plots_in_kmz(here):
    typed = '<SchemaData schemaUrl="#s"><SimpleData name="h">{}</SimpleData></SchemaData>'.format
    north = [placemark("p", PLOTS[number], data=typed(HEIGHTS[number])) for number in (0, 1)]
    south = placemark("p", PLOTS[2].centroid, data=f'<Data name="h"><value>{HEIGHTS[2]}</value></Data>')
    outline = placemark("site", on_grid(shapely.box(0, 0, 100, 100)))
    return write_kml(here / "plots.kmz", SCHEMA, folder("north", *north), folder("south", south, outline))


def plots_as_curves(here):
    """QGIS stores a circle as an arc, which shapely cannot read."""
    circles = []
    for x, y in zip(*centres(*PLOT_PIXELS, to=UTM), strict=True):
        arc = np.array([[x - 12, y], [x, y + 12], [x + 12, y], [x, y - 12], [x - 12, y]], "<f8")
        curve_polygon, circular_string = (np.array(head, "<u4").tobytes() for head in ((10, 1), (8, 5)))
        circles.append(b"\1" + curve_polygon + b"\1" + circular_string + arc.tobytes())
    table = pa.table({"h": HEIGHTS, "shape": circles})
    pyogrio.write_arrow(table, here / "plots.gpkg", geometry_name="shape", geometry_type="Unknown", crs=UTM)
    return here / "plots.gpkg"


@pytest.mark.filterwarnings("ignore:.*non-linear|.*Registering non-standard")
@pytest.mark.parametrize(
    "write",
    [
        lambda here: write_polygons(here / "plots.shp", PLOTS, attributes={"h": HEIGHTS}),
        lambda here: write_polygons(here / "plots.gpkg", PLOTS, to="EPSG:3857", attributes={"h": HEIGHTS}),
        lambda here: zipped(here / "all.zip", field=plots_in_kmz(here)),
        plots_in_kmz,
        plots_as_curves,
    ],
)
def test_when_plots_are_drawn_as_polygons_then_they_are_labels_at_their_centres(tmp_path, write):
    frame = read_labels([write(tmp_path)], LabelOptions(height="h")).frame
    assert frame["label"].tolist() == HEIGHTS
    np.testing.assert_allclose(frame[["lon", "lat"]].T, centres(*PLOT_PIXELS), atol=1e-6, rtol=0)


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326"])
def test_when_a_polygon_is_larger_than_a_hectare_plot_then_it_is_no_label(bench, crs):
    hectare = on_grid(shapely.box(0, 0, 10, 10))
    write_polygons(Path("a.gpkg"), [hectare, STANDS[0]], to=crs, attributes={"label": [20.0, 25.0]})
    assert bench("labels", "a.gpkg").refused("feature 2 reaches 180 m", "--areas")


def test_when_a_kml_polygon_has_holes_and_is_written_loosely_then_its_area_is_right(tmp_path):
    hole = kml_geometry(on_grid(shapely.box(15, 15, 25, 25))).replace("outer", "inner")
    holed = kml_geometry(STANDS[0]).removesuffix("</Polygon>") + hole.removeprefix("<Polygon>")
    both = f"<MultiGeometry>{holed.replace(',', ', ')}{kml_geometry(STANDS[1])}</MultiGeometry>"
    path = write_kml(tmp_path / "a.kml", f'<Placemark xsi:type="undeclared">{both}</Placemark>')
    assert shapely.area(read_areas(path).in_crs(UTM)) / 1e4 == pytest.approx([6 - 1 + 16], abs=1e-3)


def test_when_a_typed_kml_field_holds_no_number_then_it_is_not_read_as_0(tmp_path):
    data = '<SchemaData schemaUrl="#s"><SimpleData name="h">about 12</SimpleData></SchemaData>'
    path = write_kml(tmp_path / "a.kml", SCHEMA, placemark("p", PLOTS[0], data=data))
    with pytest.raises(InputError, match=r"'about 12'.*is not a number"):
        read_labels([path], LabelOptions(height="h"))
