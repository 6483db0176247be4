import copy
import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm
from torch import nn

import canopy_heads
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_heads import (
    GaussianHead,
    HeadError,
    LogGaussianHead,
    PointHead,
    QuantileHead,
    SparseLabels,
    quantile_map,
    registered,
    shift_loss,
    sparse_loss,
)
from tests.benchmarks.plain import dense_pinball, dense_shift_loss, random_tracks
from tests.sites import code_blocks

LEVELS = torch.tensor(STANDARD_LEVELS)
HEADS = [head for head in registered().values() if head.__module__.startswith("canopy_heads.")]
ANY_INT64 = st.integers(-(2**63), 2**63 - 1)
LAYERS = {
    "2d": (lambda bias: nn.Conv2d(6, 1, 1, bias=bias), (2, 6, 5, 6)),
    "3d": (lambda bias: nn.Conv3d(6, 1, 1, bias=bias), (2, 6, 1, 5, 6)),
    "linear": (lambda bias: nn.Linear(6, 1, bias=bias), (2, 6, 5, 6)),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def attached(head=QuantileHead, **options):
    return head.from_point_layer(nn.Conv2d(6, 1, 1), **options)


class PlainModel(nn.Module):
    """Says 8 m where the first band is 0, and 23 m where it is 1."""

    def __init__(self):
        super().__init__()
        self.body = nn.Conv2d(2, 16, 1)
        self.last = nn.Conv2d(16, 1, 1)
        weight = torch.eye(2).repeat(8, 1)[..., None, None]
        self.body.load_state_dict({"weight": weight, "bias": torch.zeros(16)})
        weight = torch.tensor([1.5, -0.375] * 8).view(1, 16, 1, 1)
        self.last.load_state_dict({"weight": weight, "bias": torch.tensor([11.0])})

    def forward(self, images):
        return self.last(self.body(images).relu())


def stands():
    """Patches of short or tall forest, N(8, 1) and N(23, 4), under five tracks. No offset is better than another."""
    tall = (torch.arange(4) % 2).float()[:, None, None].expand(4, 12, 12)
    heights = torch.normal(8 + 15 * tall, 1 + 3 * tall)
    heights[..., ::2] = math.nan
    return torch.stack([tall, 1 - tall], dim=1), heights, 10**15 + torch.arange(12).expand(4, 12, 12)


def test_when_the_documented_lines_are_run_on_a_plain_model_then_its_quantiles_cover_as_they_state():
    lines = code_blocks("plugins.md", "python")[-1]
    assert len([line for line in lines.splitlines() if line]) <= 10
    model = PlainModel()
    assert model(stands()[0])[:2, 0, 0, 0].tolist() == [8, 23]
    scope = {"model": model, "loader": (stands() for _ in range(500))}
    exec(lines, scope)
    quantiles = scope["quantiles"]
    assert quantiles.shape == (4, 11, 12, 12)
    for patch, law in enumerate([norm(8, 1), norm(23, 4)]):
        assert law.cdf(quantiles[patch]).mean(axis=(1, 2)) == pytest.approx(STANDARD_LEVELS, abs=0.06)

    loaded = PlainModel()
    loaded.last = QuantileHead.from_point_layer(loaded.last)
    loaded.load_state_dict(model.state_dict())
    assert torch.equal(quantile_map(loaded.last, loaded(scope["images"])), quantiles)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("head", HEADS)
def test_when_a_head_starts_from_a_layer_in_metres_then_its_median_is_the_old_prediction(head, kind, bias):
    assert getattr(canopy_heads, head.__name__) is head
    build, shape = LAYERS[kind]
    layer, features = build(bias), 1 + torch.rand(shape)
    nn.init.uniform_(layer.weight, 2, 3)
    head = copy.deepcopy(head.from_point_layer(layer))
    quantiles = quantile_map(head, head(features))
    median = quantiles[:, head.levels.index(0.5)]
    torch.testing.assert_close(median, layer(features).reshape(median.shape), atol=1e-4, rtol=0)
    if not isinstance(head, PointHead):
        assert head.levels == STANDARD_LEVELS
        assert 3 < (quantiles[:, -1] - quantiles[:, 0]).mean() < 50


def test_when_the_old_prediction_is_low_then_the_log_gaussian_median_starts_as_documented():
    layer = nn.Conv2d(1, 1, 1, bias=False)
    nn.init.ones_(layer.weight)
    head = LogGaussianHead.from_point_layer(layer)
    median = quantile_map(head, head(torch.tensor([[[[0.0, 3.0]]]])), [0.5])
    assert median.flatten().tolist() == pytest.approx([0.69, 3.05], abs=0.005)


def test_when_the_unit_is_another_then_scale_carries_widths_and_labels_over():
    layer, features = nn.Conv2d(6, 1, 1), torch.rand(1, 6, 4, 4)
    centimetres = copy.deepcopy(layer)
    centimetres.load_state_dict({name: 100 * value for name, value in layer.state_dict().items()})
    losses = []
    for start, scale, height in ((layer, None, 23.0), (centimetres, 1000, 2300.0)):
        torch.manual_seed(1)
        head = QuantileHead.from_point_layer(start, scale=scale)
        losses.append(shift_loss(head, head(features), torch.full((1, 4, 4), height), radius=0).item())
    assert losses[1] == pytest.approx(100 * losses[0], rel=1e-5)


@pytest.mark.parametrize("features", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("weights", [torch.float64, torch.bfloat16])
def test_when_the_model_has_another_precision_then_the_head_trains(weights, features):
    head = QuantileHead.from_point_layer(nn.Conv2d(6, 1, 1).to(weights))
    outputs = head(torch.rand(1, 6, 4, 4).to(features))
    shift_loss(head, outputs, np.full((1, 4, 4), 7, np.uint16), np.full((1, 4, 4), 2**63, np.uint64)).backward()
    assert head.point.weight.grad.abs().min() > 0


@settings(max_examples=25)
@given(st.integers(0, 10_000), st.integers(1, 60), st.lists(ANY_INT64, min_size=7, max_size=7, unique=True))
def test_when_rasters_have_any_layout_and_track_numbers_then_the_loss_is_the_dense_one(seed, count, numbers):
    heights, tracks, _ = random_tracks(3, 12, count, seed)
    head = attached()
    outputs = (3 * torch.randn(3, 11, 12, 12, generator=torch.Generator().manual_seed(seed))).requires_grad_()
    dense = dense_shift_loss(lambda q, y: dense_pinball(q, y, LEVELS), quantile_map(head, outputs), heights, tracks)
    gradient = torch.autograd.grad(dense, outputs)[0]
    real = torch.tensor(numbers)[tracks]
    layers = torch.stack([heights * (tracks == number) for number in range(1, 7)], dim=1)
    for loss in (
        shift_loss(head, outputs, heights.where(tracks > 0, math.nan), real),
        shift_loss(head, outputs, heights.where(tracks > 0, -9999)[:, None].numpy(), real.numpy(), no_label=-9999),
        shift_loss(head, outputs, layers, "layers", no_label=0),
    ):
        torch.testing.assert_close(loss, dense)
        torch.testing.assert_close(torch.autograd.grad(loss, outputs)[0], gradient)


def test_when_the_reference_case_is_in_the_papers_layout_then_its_losses_match(cases):
    case = json.loads((cases / "shift_loss.json").read_text())
    layers = torch.zeros(3, 12, 12)
    for track, row, col, height in case["labels_as_track_row_col_height"]:
        layers[track, row, col] = height
    row, col = torch.meshgrid(torch.arange(12.0), torch.arange(12.0), indexing="ij")
    # With this scale, outputs whose softplus is 1 give the quantiles of a Gaussian of SD 2.
    head, outputs = attached(scale=4), torch.full((1, 11, 12, 12), math.log(math.e - 1))
    outputs[0, 0] = 10 + 8 * torch.sin(0.9 * row) + 2 * torch.cos(1.3 * col)
    for radius, name in enumerate(["pinball_without_shift", "pinball_with_shift"]):
        loss = shift_loss(head, outputs, layers, "layers", no_label=0, radius=radius)
        assert loss.item() == pytest.approx(case[name], rel=1e-5)


def test_when_a_label_is_zero_then_it_counts_unless_said():
    head, outputs = attached(PointHead), torch.full((1, 1, 2, 2), 2.0)
    labels = torch.tensor([[[0, 1], [math.nan, math.nan]]])
    assert shift_loss(head, outputs, labels, "layers") == (2 + 0.5) / 2
    assert shift_loss(head, outputs, labels, "layers", no_label=0) == 0.5
    assert shift_loss(head, outputs, torch.zeros(1, 2, 2), radius=0) == 2
    assert shift_loss(head, outputs, torch.zeros(1, 2, 2), "layers", no_label=math.nan) == 2


@pytest.mark.parametrize("head", HEADS)
def test_when_a_raster_has_no_label_then_loss_and_gradients_are_zero(head):
    head = attached(head)
    loss = shift_loss(head, head(torch.rand(2, 6, 4, 4)), torch.full((2, 3, 4, 4), math.nan), "layers")
    loss.backward()
    assert loss == 0
    assert not any(weight.grad.any() for weight in head.parameters())


def test_when_a_map_is_asked_for_other_levels_then_each_pixel_has_its_own_law():
    outputs = torch.randn(2, 2, 3, 5)
    law = norm(outputs[:, :1], (outputs[:, 1:] / 2).exp())
    levels = np.array([0.99, 0.3])
    quantiles = quantile_map(attached(GaussianHead, scale=2), outputs, levels)
    assert quantiles.numpy() == pytest.approx(law.ppf(levels[:, None, None]), abs=1e-5)


def test_when_tensors_have_no_values_then_the_sparse_loss_still_runs_and_so_never_waits_for_one():
    labels = SparseLabels(*(column.to("meta") for column in random_tracks(2, 12, 20)[2]))
    assert sparse_loss(attached().to("meta").loss, torch.empty(2, 11, 12, 12, device="meta"), labels, 1).shape == ()


FEATURES, OUTPUTS = torch.ones(2, 6, 4, 5), torch.ones(2, 11, 4, 5)
HEIGHTS, TRACKS = torch.ones(2, 4, 5), torch.ones(2, 4, 5, dtype=torch.long)


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda head: head.from_point_layer(nn.Conv2d(6, 1, 3)), "1x1 Conv2d"),
        (lambda head: head.from_point_layer(nn.Linear(6, 2)), "one output"),
        (lambda head: head.from_point_layer(PlainModel()), "A point layer is"),
        (lambda head: attached(levels=(0.9, 0.5, 0.1)), "must rise"),
        (lambda head: attached(levels=(10, 50, 90)), "between 0 and 1"),
        (lambda head: attached(scale=0), "positive"),
        (lambda head: head.start_from(nn.Conv3d(6, 1, 1)), "use from_point_layer"),
        (lambda head: head(FEATURES[:, :1]), "(patches, 6, rows, columns), not (2, 1, 4, 5)"),
        (lambda head: head(FEATURES[0]), "(patches, 6, rows, columns)"),
        (lambda head: head(torch.ones(2, 6, 12, 4, 5)), "not (2, 6, 12, 4, 5)"),
        (lambda head: head(FEATURES.long()), "a float tensor"),
        (lambda head: head(FEATURES.numpy()), "ndarray"),
        (lambda head: head(FEATURES.to("meta")), "on meta and the head on cpu"),
        (lambda head: head.from_point_layer(nn.Linear(6, 1))(FEATURES), "(patches, rows, columns, 6)"),
        (lambda head: head.loss(OUTPUTS, HEIGHTS), "shift_loss"),
        (lambda head: head.loss(torch.ones(3, 11), torch.ones(3, 1)), "labels (3,)"),
        (lambda head: head.quantiles(OUTPUTS, [0.5]), "quantile_map"),
        (lambda head: quantile_map(head, FEATURES), "(patches, 11, rows, columns)"),
        (lambda head: quantile_map(OUTPUTS, head), "is the head"),
        (lambda head: quantile_map(head, OUTPUTS, 0.5), "a list"),
        (lambda head: quantile_map(head, OUTPUTS, [90]), "between 0 and 1"),
        (lambda head: quantile_map(head, OUTPUTS, [0.3]), "not trained for the level 0.3"),
        (lambda head: shift_loss(head, OUTPUTS, HEIGHTS), "radius=0"),
        (lambda head: shift_loss(head, OUTPUTS, HEIGHTS, TRACKS, radius=-1), "0 or more"),
        (lambda head: shift_loss(head, OUTPUTS, HEIGHTS.mT, TRACKS), "(2, 4, 5) or (2, layers, 4, 5), not (2, 5, 4)"),
        (lambda head: shift_loss(head, OUTPUTS, HEIGHTS[:1], TRACKS), "not (1, 4, 5)"),
        (lambda head: shift_loss(head, OUTPUTS[:1], HEIGHTS, TRACKS), "(1, 4, 5) or"),
        (lambda head: shift_loss(head, OUTPUTS, HEIGHTS, "layers"), "shape (2, layers, 4, 5)"),
        (lambda head: shift_loss(head, OUTPUTS, HEIGHTS > 0, TRACKS), "torch.bool"),
        (lambda head: shift_loss(head, OUTPUTS, [HEIGHTS, HEIGHTS[:1]], "layers"), "not a list"),
        (lambda head: shift_loss(head, OUTPUTS, HEIGHTS, TRACKS.float()), "must be integers"),
        (lambda head: shift_loss(head, OUTPUTS, HEIGHTS, "layer"), "tracks must be numbers"),
        (lambda head: shift_loss(head, OUTPUTS, FEATURES, TRACKS), "the labels' 6 layers"),
        (lambda head: shift_loss(head, OUTPUTS, 0 * HEIGHTS, TRACKS), "no_label=0"),
        (lambda head: shift_loss(head, OUTPUTS, -HEIGHTS, radius=0), "no_label=-1"),
        (lambda head: shift_loss(head, OUTPUTS, 65535 * HEIGHTS, TRACKS), "A label is 65535"),
        (lambda head: shift_loss(attached(scale=1), OUTPUTS, math.inf * HEIGHTS, TRACKS), "A label is inf"),
    ],
)
def test_when_a_call_is_wrong_then_the_message_says_what_was_expected(mistake, said):
    with pytest.raises(HeadError) as refused:
        mistake(attached())
    assert said in str(refused.value)
