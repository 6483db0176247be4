import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod

from canopy_bench.core.geodesy import Plane, square_numbers
from canopy_bench.tasks.splitting.blocks import largest_with_enough

WGS84 = Geod(ellps="WGS84")


def walked(lon, lat, metres, random):
    lon, lat, _ = WGS84.fwd(lon, lat, random.uniform(0, 360, len(metres)), metres)
    return lon, lat


@given(st.floats(-180, 180), st.floats(-89, 89), st.sampled_from([(2e3, 1e-4), (4e5, 1e-3), (2e6, 0.02)]))
def test_when_places_are_projected_then_short_distances_are_the_geodesics(lon, lat, site):
    radius, tolerance = site
    random, count = np.random.default_rng(0), 1500
    start = walked(np.full(count, lon), np.full(count, lat), radius * random.random(count) ** 0.5, random)
    end = walked(*start, np.full(count, 500.0), random)
    plane = Plane.around(*start)
    distances = np.hypot(*plane.metres(*start) - plane.metres(*end))
    assert distances == pytest.approx(500, rel=tolerance)


def test_when_sites_are_on_other_continents_then_each_is_true_and_they_share_no_square():
    lon, lat = np.array([10, 10.01, -170, -170.01, 179.999, -179.999]), np.array([60, 60, -60, -60, 0, 0])
    east, north = Plane.around(lon, lat).metres(lon, lat)
    expected = WGS84.inv(lon[::2], lat[::2], lon[1::2], lat[1::2])[2]
    assert np.abs(east[::2] - east[1::2]) == pytest.approx(expected, rel=1e-4)
    assert np.diff(np.sort(east[::2])).min() > 4e7
    assert len(set(square_numbers(0, north // 1e6, east // 1e6)[::2])) == 3


def test_when_squares_lie_on_either_side_of_the_origin_then_their_numbers_differ():
    site, down, across = np.mgrid[0:3, -4:5, -4:5].reshape(3, -1)
    assert len(set(square_numbers(site, down * 250_000, across * 250_000))) == len(site)


@pytest.mark.parametrize(
    ("counts", "chosen"), [([70, 280, 900], 0), ([16, 64, 256], 1), ([4, 9, 25], 2), ([45, 48, 50], 0)]
)
def test_when_a_side_is_chosen_then_it_is_the_largest_with_enough_or_nearly_all_squares(counts, chosen):
    assert largest_with_enough(range(3), counts.__getitem__) == chosen
