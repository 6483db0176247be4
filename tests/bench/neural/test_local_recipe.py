"""The default backbone, and the crops, optimiser and correction that it trains with."""

import numpy as np
import pandas as pd
import pytest
import rasterio
import torch
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

import canopy_bench
from canopy_bench.backbones import InputShape
from canopy_bench.backbones.local_unet import LocalUNet
from canopy_bench.methods.neural.batches import ShuffleBuffer
from canopy_bench.methods.neural.examples import PatchLabels
from canopy_bench.methods.neural.model import Encoder, Model
from canopy_bench.methods.neural.muon import orthogonalised
from canopy_bench.methods.neural.optimism import optimism, with_unseen_errors
from canopy_bench.methods.neural.runtime import Runtime
from canopy_heads import GaussianHead, SparseLabels, Target, registered
from tests.bench.io.raster_fixtures import NORTH, WEST, write_raster
from tests.sites import write_site


def unet(side, **options):
    torch.manual_seed(0)
    return LocalUNet(InputShape(3, 2, side, side), **options).eval().requires_grad_(False)


@pytest.mark.parametrize(("side", "pixel_m"), [(16, 10), (37, 30), (63, 0.5), (200, 0.1), (50, 0.01)])
def test_when_imagery_is_even_then_so_are_the_features_at_edges_and_in_every_cell(side, pixel_m):
    model = unet(side, pixel_m=pixel_m)
    model.filters.normal_(0, 0.05)
    features = model(torch.randn(1, 3, 2, 1, 1).expand(1, 3, 2, side, side))
    assert features.shape == (1, 32, side, side)
    torch.testing.assert_close(features, features[..., :1, :1].expand_as(features))


def test_when_no_direction_is_learnt_then_features_mirror_with_the_imagery_so_no_position_in_a_cell_is_favoured():
    model, images = unet(32), torch.randn(2, 3, 2, 32, 32)
    torch.testing.assert_close(model(images.flip(-1)), model(images).flip(-1))
    torch.testing.assert_close(model(images.mT), model(images).mT)


def test_when_a_far_part_of_the_patch_changes_then_a_pixels_features_do_not():
    model, images = unet(64), torch.randn(1, 3, 2, 64, 64)
    changed = torch.cat([images[..., :40], 9 + images[..., 40:]], dim=-1)
    torch.testing.assert_close(model(changed)[..., :12], model(images)[..., :12])


@given(st.integers(0, 999), st.sampled_from([8, 16, 20]), st.sampled_from([(), (1,), (3,)]))
def test_when_crops_are_drawn_and_turned_then_they_equal_slices_and_keep_exactly_their_labels(seed, side, dates):
    random = np.random.RandomState(seed)
    labelled = random.random((3, 20, 20)) < [[[0.02]], [[0]], [[0.5]]]
    heights = np.where(labelled, np.arange(1, 1201).reshape(3, 20, 20), 0)
    images = torch.from_numpy(random.random((3, 2, *dates, 20, 20)))
    shuffled = [random.permutation(np.argwhere(patch)).T for patch in heights]
    labels = [
        PatchLabels(row, row, col, patch[row, col], row) for patch, (row, col) in zip(heights, shuffled, strict=True)
    ]
    buffer = ShuffleBuffer(images.movedim((-2, -1), (1, 2)).contiguous(), labels, Runtime(torch.device("cpu")))
    crops = buffer.crops_around(random.randint(buffer.label_count, size=8), side, random)
    inputs, found, _ = buffer.batch(crops, np.arange(8))
    for number, (patch, top, left) in enumerate(zip(crops.patch, crops.top, crops.left, strict=True)):
        plain = [part[patch][..., top : top + side, left : left + side] for part in (images, torch.from_numpy(heights))]
        plain = [part.flip([axis for axis, bit in ((-2, 1), (-1, 2)) if number & bit]) for part in plain]
        image, height = (part.mT if number & 4 else part for part in plain)
        own = found.patch == number
        assert torch.equal(inputs[number], image)
        assert torch.equal(height[found.row[own], found.col[own]], found.height[own])
        assert own.sum() == height.count_nonzero() > 0
    windows, found, _ = buffer.windows(random.permutation(buffer.label_count)[:40], 5)
    padded = np.pad(images.numpy(), [(0, 0)] * (images.ndim - 2) + [(2, 2)] * 2, "edge")
    for window, height in zip(windows, found.height, strict=True):
        patch, row, col = np.unravel_index(int(height) - 1, heights.shape)
        assert np.array_equal(window, padded[patch][..., row : row + 5, col : col + 5])
    assert (found.patch.tolist(), found.row.unique(), found.col.unique()) == (list(range(40)), 2, 2)


class WiderHead(GaussianHead):
    def __init__(self, width, target):
        super().__init__(width, target)
        self.uncertainty[2] = torch.nn.Conv2d(width, width, 3, padding=1)


class DoubledHead(GaussianHead):
    def forward(self, features):
        return 2 * super().forward(features)


@pytest.mark.parametrize("head", [*registered().values(), WiderHead, DoubledHead])
@pytest.mark.parametrize(("pixel_m", "isolated"), [(10, False), (0.25, False), (10, True)])
def test_when_a_model_is_run_at_labels_alone_then_values_and_gradients_are_those_of_its_maps(head, pixel_m, isolated):
    target = Target((0.1, 0.5, 0.9), 10, 5, pixelwise=True, isolated=isolated)
    model = Model([Encoder(unet(19, pixel_m=pixel_m).requires_grad_(), 3)], head(32, target))
    images, (patch, row, col) = torch.randn(2, 3, 2, 19, 19), (torch.rand(2, 19, 19) < 0.3).nonzero().T
    found, wanted = model(images, SparseLabels(patch, row, col, row, row)), model(images)[patch, :, row, col]
    torch.testing.assert_close(found, wanted)
    gradients = [torch.autograd.grad(each.sin().mean(), list(model.parameters())) for each in (found, wanted)]
    torch.testing.assert_close(*gradients)


def test_when_pixels_are_isolated_then_no_head_sees_a_neighbour():
    model = Model([], WiderHead(4, Target((0.5,), pixelwise=True, isolated=True)))
    features = torch.randn(1, 4, 5, 5)
    torch.testing.assert_close(model(features)[..., 2:3, 2:3], model(features[..., 2:3, 2:3]))


@pytest.mark.parametrize("shape", [(16, 48), (64, 14)])
def test_when_a_step_is_orthogonalised_then_it_is_near_the_polar_factor_that_an_svd_gives(shape):
    torch.manual_seed(0)
    matrix = torch.randn(shape) * torch.logspace(0, -1, shape[1])
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    torch.testing.assert_close(left.T @ orthogonalised(matrix) @ right.T, torch.eye(min(shape)), atol=0.35, rtol=0)


@pytest.mark.parametrize("factor", [1.0, 1.6])
def test_when_validation_errors_are_larger_by_a_factor_then_it_is_found_whatever_the_mix_of_heights(factor):
    random = np.random.default_rng(0)
    trained, validated = random.uniform(5, 40, 5000), random.uniform(25, 40, 2000)
    labels, checked = (p * (1 + k * 0.1 * random.normal(size=len(p))) for p, k in ((trained, 1), (validated, factor)))
    found = optimism(
        pd.DataFrame({"median": trained, "label": labels}),
        pd.DataFrame({"median": validated, "label": checked, "block": np.arange(2000) % 40}),
    )
    assert found == pytest.approx(factor, rel=0.05)
    moved = with_unseen_errors(trained, labels, found, (labels.min(), labels.max()))
    assert np.std(moved / trained) == pytest.approx(0.1 * factor, rel=0.1)
    assert (moved.min(), moved.max()) == (labels.min(), labels.max())


@pytest.mark.parametrize("factor", [1.0, 1.3])
@pytest.mark.parametrize("noise", [0, 1])
def test_when_errors_peak_at_middling_predictions_then_the_factor_is_found_without_bias(factor, noise):
    """As in height change: clear-cuts and growth are easy, and thinnings are not. Each block has its own label SD."""
    random = np.random.default_rng(0)

    def drawn(count, factor):
        kind, block = random.choice(3, count, p=[0.07, 0.06, 0.87]), np.arange(count) % 40
        median = random.uniform(np.array([-28, -10, 0])[kind], np.array([-12, -2, 2.5])[kind])
        sd = noise * random.lognormal(0, 0.5, 40)[block]
        error = factor * np.hypot(np.array([0.5, 5, 0.6])[kind], sd) * random.normal(size=count)
        labels = pd.DataFrame({"median": median, "label": median + error, "block": block})
        return labels.assign(label_sd=sd) if noise else labels

    found = [optimism(drawn(6000, 1), drawn(3000, factor)) for _ in range(20)]
    assert np.mean(found) == pytest.approx(factor, abs=0.03)
    assert np.std(found) < 0.06


def test_when_a_site_has_few_labels_and_no_tracks_then_it_trains_on_crops_and_raw_intervals_hold(quick, tmp_path):
    task = write_site(tmp_path, tracks=False, labels=lambda frame: frame.sample(500, random_state=0))

    metrics = canopy_bench.run(task, out=tmp_path / "out", epochs=5, head_epochs=4, forest=False)["quantile"].metrics
    assert metrics["picp_0.8"].value == pytest.approx(0.8, abs=0.09)
    assert metrics["skill"].value > 0.5


@pytest.mark.parametrize("learnt", ["image", "south-up"])
def test_when_imagery_lies_a_pixel_off_its_labels_then_it_is_learnt_and_mapped_either_way_up(bench, tmp_path, learnt):
    """The pixels are independent, so a network without directions could explain a quarter of the variance at most."""
    band = np.random.default_rng(0).normal(size=(96, 96)).astype(np.float32)
    heights = 15 + 3 * np.roll(band, 1, axis=0)
    write_raster(tmp_path / "image.tif", band)
    write_raster(tmp_path / "south-up.tif", band[::-1], transform=Affine(10, 0, WEST, 0, 10, NORTH - 960))
    write_raster(tmp_path / "lidar.tif", heights, nodata=np.nan)
    for name in ("image", "south-up"):
        imagery = f'[imagery]\nrasters = ["{name}.tif"]\nshift_m = [0, 0]\n'
        (tmp_path / f"{name}.toml").write_text(imagery + '[labels]\npath = "lidar.tif"\n[split]\npatch = 32\n')
    options = ("--folds", 1, "--epochs", 3, "--head-epochs", 2, "--no-forest", "--precision", "float32")
    records = bench("run", "--task", tmp_path / f"{learnt}.toml", *options, "--out", "out", "--json").records
    assert records["quantile"]["metrics"]["r2"]["value"] > 0.7
    for name, step in (("image", 1), ("south-up", -1)):
        assert (
            bench("predict", "out/quantile", "--task", tmp_path / f"{name}.toml", "--out", f"{name}-map.tif").status
            == 0
        )
        with rasterio.open(f"{name}-map.tif") as mapped:
            median = mapped.read(mapped.descriptions.index("quantile_0.5") + 1)[::step]
        assert np.var(median - heights) < 0.3 * heights.var()


@pytest.mark.parametrize("tracks", [True, False])
def test_when_the_shift_loss_would_forgive_a_drift_then_the_filter_stays_off(quick, tmp_path, tracks):
    options = {"epochs": 2, "head_epochs": 1, "folds": 1, "forest": False}
    result = canopy_bench.run(write_site(tmp_path, 96, tracks=tracks), out=tmp_path / "out", **options)["quantile"]
    weights = load_file(result.folder / "backbone.safetensors")
    assert next(tensor for name, tensor in weights.items() if name.endswith("filters")).any() != tracks
