import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canopy_bench.io.rasters.terrain import slope_degrees

sizes = st.floats(1, 200)


@given(st.floats(0, 60), st.floats(0, 2 * np.pi), sizes, sizes)
def test_when_ground_is_a_plane_then_every_pixel_has_its_slope(degrees, aspect, down, across):
    rows, cols = np.mgrid[:12, :9]
    plane = np.tan(np.radians(degrees)) * (rows * down * np.cos(aspect) + cols * across * np.sin(aspect))
    plane[4:6, 3:5] = np.nan
    expected = np.where(np.isnan(plane), np.nan, degrees)
    np.testing.assert_allclose(slope_degrees(plane, (down, across)), expected, atol=1e-4)


def test_when_flat_ground_has_one_step_then_it_is_spread_over_140_metres():
    elevation = np.zeros((5, 60))
    elevation[:, 30:] = 20  # Two pixels of 45 degrees.
    slope = slope_degrees(elevation, (10, 10))[2]
    assert slope[30] == pytest.approx(2 * 45 / 14)
    assert np.flatnonzero(slope).tolist() == list(range(22, 38))


def test_when_elevations_are_unsigned_then_going_downhill_does_not_wrap():
    elevation = np.tile(np.arange(200, 100, -10, dtype=np.uint8), (4, 1))
    np.testing.assert_allclose(slope_degrees(elevation, (10, 10)), 45)


def test_when_there_is_one_row_then_slope_is_unknown():
    assert np.isnan(slope_degrees(np.ones((1, 5)), (10, 10))).all()
