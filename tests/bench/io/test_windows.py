from itertools import product

import numpy as np

from canopy_bench.io.imagery.scene import Window, crop


def random_windows(count):
    random = np.random.default_rng(0)
    return [Window(*random.integers(-6, 9, 2).tolist(), *random.integers(1, 8, 2).tolist()) for _ in range(count)]


def pixels(window):
    row, col, height, width = window
    return set(product(range(row, row + height), range(col, col + width)))


def test_when_windows_are_combined_then_they_hold_the_pixels_that_sets_do():
    for one, other in product(random_windows(30), repeat=2):
        shared, (rows, cols) = pixels(one) & pixels(other), zip(*pixels(one) | pixels(other), strict=True)
        assert pixels(one.overlap(other)) == shared if shared else one.overlap(other) is None
        assert Window.spanning([one, other]).slices == np.s_[min(rows) : max(rows) + 1, min(cols) : max(cols) + 1]


def test_when_a_crop_reaches_beyond_the_array_then_it_equals_a_cut_of_the_padded_array():
    array = np.arange(40.0).reshape(2, 4, 5)
    padded = np.pad(array, ((0, 0), (20, 20), (20, 20)), constant_values=np.nan)
    for row, col, height, width in random_windows(200):
        expected = padded[:, row + 20 : row + 20 + height, col + 20 : col + 20 + width]
        np.testing.assert_array_equal(crop(array, Window(row, col, height, width)), expected)
