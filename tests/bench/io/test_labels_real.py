import numpy as np
import pytest
from pyproj import Transformer
from scipy.spatial import KDTree

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.labels import LabelOptions, read_labels
from canopy_bench.io.values import Target
from tests.bench.io.raster_fixtures import read_chip_labels

RH98 = LabelOptions(height="rh98")


@pytest.mark.parametrize(
    ("pattern", "shots", "tracks", "mean"),
    [
        ("*O01964*.zip", 301, 7, 4.611),
        ("*O23330*.parquet", 956, 8, 59.263),
        ("louisiana.csv", 3300, 8, 11.592),
    ],
)
def test_when_a_real_file_is_read_then_it_gives_the_known_result(real_data, pattern, shots, tracks, mean):
    frame = read_labels(list((real_data / "gedi").glob(pattern)), RH98).frame
    assert len(frame) == frame.shot_number.nunique() == shots
    assert frame.track.nunique() == tracks
    assert frame.label.mean() == pytest.approx(mean, abs=5e-4)


def test_when_real_trees_pass_100_m_then_they_are_kept(real_data):
    labels = read_labels(list((real_data / "gedi").glob("*O23330*")), RH98)
    assert labels.frame.label.max() == pytest.approx(101.45)
    assert sum(labels.dropped.values()) == 1174 - 956


def test_when_a_real_granule_has_no_quality_fields_then_it_is_refused(real_data):
    with pytest.raises(InputError, match="no quality_flag or degrade_flag"):
        read_labels(list((real_data / "gedi").glob("*O02812*")), RH98)


def test_when_the_same_labels_are_a_raster_and_a_table_then_they_agree(real_data):
    table, raster = (
        read_labels([real_data / "nicaragua" / name], LabelOptions(height="rh95")).frame
        for name in ("gedi_points.csv", "gedi_rh95.tif")
    )
    to_metres = Transformer.from_crs(4326, 32616, always_xy=True).transform
    points, centres = (np.column_stack(to_metres(frame.lon, frame.lat)) for frame in (table, raster))
    distance, nearest = KDTree(centres).query(points, p=np.inf)
    assert len(table) == len(raster) == len(set(nearest)) == 1152
    assert distance.max() <= 5.01
    np.testing.assert_allclose(raster.label[nearest], table.label, atol=1e-4)


def test_when_real_lidar_is_mostly_bare_or_is_biomass_then_every_pixel_is_a_label(real_data):
    assert len(read_labels(sorted((real_data / "neon" / "CHM").glob("*.tif")), LabelOptions()).frame) == 34_000
    chips = [(Grid(256, 256), [path]) for path in sorted((real_data / "finland").glob("*_agbm.tif"))]
    biomass = read_chip_labels(chips, LabelOptions(nodata=(float("nan"),)), Target("biomass", "Mg/ha")).frame.label
    assert (len(biomass), round((biomass == 0).mean(), 2)) == (196_608, 0.28)
