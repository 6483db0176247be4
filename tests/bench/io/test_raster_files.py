import numpy as np
import pytest

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Window
from canopy_bench.io.labels.readers.rasters import read_scaled
from canopy_bench.io.rasters.files import open_raster
from tests.bench.io.raster_fixtures import write_raster

LOWEST = np.finfo(np.float32).min


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (np.int16([1234, -1, 0]), {"scale": 0.01, "nodata": -1}, [12.34, np.nan, 0]),
        (np.uint8([255, 0, 200]), {"scale": 2, "offset": -10, "nodata": 255}, [np.nan, -10, 390]),
        (np.float32([-999.9, 1, np.inf]), {"nodata": -999.9}, [np.nan, 1, np.nan]),
        (np.float32([LOWEST, 1, np.nan]), {"nodata": -3.4e38}, [np.nan, 1, np.nan]),
        (np.float64([-1.7e308, 1, 2]), {}, [np.nan, 1, 2]),
        (np.int32([2**31 - 1, 2**31 - 2, 0]), {"nodata": 2**31 - 1}, [np.nan, 2**31, 0]),
        (np.uint8([1, 2, 3]), {"nodata": 1, "mask": np.array([[True, False, True]])}, [np.nan, np.nan, 3]),
    ],
)
def test_when_values_are_read_then_gaps_are_nan_and_the_rest_is_scaled(tmp_path, stored, options, expected):
    with open_raster(write_raster(tmp_path / "a.tif", stored[None], **options)) as raster:
        np.testing.assert_allclose(read_scaled(raster, Window(0, 0, 1, 3), 1, np.float32).ravel(), expected, rtol=1e-6)


@pytest.mark.parametrize("content", [b"", b"II*\0\x08\0", b"<html>Sign in</html>", b"lon,lat\n1,2\n"])
def test_when_the_file_is_no_raster_then_the_error_names_it(tmp_path, content):
    (tmp_path / "a.tif").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.tif is truncated or is not a raster"):
        open_raster(tmp_path / "a.tif")


def test_when_the_raster_is_complex_then_it_is_refused(tmp_path):
    with pytest.raises(InputError, match="complex numbers"):
        open_raster(write_raster(tmp_path / "a.tif", np.ones((2, 2), "complex64")))
