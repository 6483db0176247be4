import pickle

import numpy as np
import pyarrow as pa
import pytest

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.npz_patches import open_sample, read_metadata, sample_labels
from canopy_bench.io.imagery.scene import Grid, Window
from canopy_bench.tasks import load_task

SIDE = 8
WHOLE = Window(0, 0, SIDE, SIDE)


def write_sample(folder, tile="T32UMU", sample_id=7, **arrays):
    gedi = np.zeros((2, SIDE, SIDE), np.float32)
    gedi[0, 1, 2], gedi[1, 1, 2], gedi[1, 5, 6], gedi[1, 0, 0] = 12.5, 20, -0.5, np.nan
    defaults = {
        "sentinel2_data": np.full((12, 12, SIDE, SIDE), 900, np.uint16),
        "sentinel1_data": np.full((4, SIDE, SIDE), -24.5, np.float32),
        "gedi_data": gedi,
    }
    path = folder / "samples" / tile / f"{tile}_{sample_id}.npz"
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, **{name: array for name, array in (defaults | arrays).items() if array is not None})
    return path


def open_with(folder, rows="T32UMU,7,2020", header="tile,sample_id,year"):
    (folder / "metadata.csv").write_text(f"{header}\n{rows}\n")
    samples = read_metadata(folder)
    scenes = list(map(open_sample, samples))
    return scenes, pa.concat_tables(map(sample_labels, samples, range(len(samples)))).to_pandas()


def test_when_a_sample_is_read_then_it_is_scaled_as_the_authors_do(tmp_path):
    optical = np.full((12, 12, SIDE, SIDE), 900, np.int16)
    optical[3], optical[4] = 9000, -5
    radar = np.float32([-50, 1, -24.5, np.nan])[:, None, None] * np.ones((SIDE, SIDE))
    write_sample(tmp_path, sentinel2_data=optical, sentinel1_data=radar)
    (scene,), _ = open_with(tmp_path)
    assert (scene.grid, scene.layout.leading_bands, scene.slope(WHOLE)) == (Grid(SIDE, SIDE), 12, None)
    image = pickle.loads(pickle.dumps(scene)).read(Window(-1, 0, 4, 5))
    assert (image.shape, image.dtype) == ((16, 12, 4, 5), np.float32)
    assert np.isnan(image[:, :, 0]).all()
    pixel = image[..., 1, 1]
    np.testing.assert_allclose(pixel[:12, 0], [0.9, *[0.5] * 4, 0.225, *[0.15] * 4, 0.225, 0.225], rtol=1e-6)
    np.testing.assert_array_equal(pixel[:12, 3:5], [[1, 0]] * 12)
    np.testing.assert_array_equal(pixel[12:].T, [[0, 1, 0.5, np.float32(50) / 51]] * 12)


def test_when_tracks_cross_then_each_keeps_its_label(tmp_path):
    write_sample(tmp_path)
    write_sample(tmp_path, sample_id=8, gedi_data=np.zeros((0, SIDE, SIDE)))
    write_sample(tmp_path, "T33UUU", "007")
    scenes, labels = open_with(tmp_path, "T32UMU,7,2020\nT32UMU,8,2020\nT33UUU,007,2020")
    assert len(scenes) == 3
    assert list(labels) == ["scene", "row", "col", "label", "track", "tile", "year"]
    assert labels[["row", "col", "label"]][:3].to_numpy().tolist() == [[1, 2, 12.5], [1, 2, 20], [5, 6, -0.5]]
    assert labels.groupby("track", sort=False).size().tolist() == [1, 2] * 2
    assert labels[["scene", "tile", "year"]][::3].to_numpy().tolist() == [
        [0, "T32UMU", 2020],
        [2, "T33UUU", 2020],
    ]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"sentinel1_data": None}, "has no sentinel1_data"),
        ({"sentinel2_data": np.zeros((6, 12, SIDE, SIDE))}, r"\(6, 12, 8, 8\)"),
        ({"gedi_data": np.ones((SIDE, SIDE))}, r"gedi_data \(8, 8\)"),
        ({"gedi_data": np.full((1, SIDE, SIDE), None)}, "no pickle is loaded"),
    ],
)
def test_when_a_sample_is_malformed_then_it_is_refused_on_opening(tmp_path, arrays, message):
    write_sample(tmp_path, **arrays)
    with pytest.raises(InputError, match=message):
        open_with(tmp_path)


@pytest.mark.parametrize("length", [0, 300])
def test_when_a_sample_is_truncated_then_the_error_names_it(tmp_path, length):
    path = write_sample(tmp_path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=r"T32UMU_7\.npz is truncated"):
        open_with(tmp_path)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"rows": "T32UMU,9,2020"}, r"T32UMU_9\.npz does not exist"),
        ({"rows": "T32UMU,7,2020\nT32UMU,7.0,2021"}, "twice"),
        ({"rows": "T32UMU,,2020"}, "row without"),
        ({"rows": "T32UMU,7,"}, "row without"),
        ({"header": "tile,id,year"}, "no column 'sample_id'"),
    ],
)
def test_when_the_metadata_is_wrong_then_the_error_names_the_cause(tmp_path, metadata, message):
    write_sample(tmp_path)
    with pytest.raises(InputError, match=message):
        open_with(tmp_path, **metadata)


def test_when_no_sample_has_a_label_then_the_task_is_refused(tmp_path):
    write_sample(tmp_path, gedi_data=np.zeros((1, SIDE, SIDE)))
    open_with(tmp_path)
    (tmp_path / "task.toml").write_text('[patches]\npath = "."')
    with pytest.raises(InputError, match="has no label"):
        load_task(str(tmp_path / "task.toml"))
