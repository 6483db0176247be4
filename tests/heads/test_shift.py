import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_heads import SparseLabels, sparse_loss
from canopy_heads.quantile import pinball
from tests.benchmarks.plain import dense_pinball, dense_shift_loss, random_tracks

LEVELS = torch.tensor(STANDARD_LEVELS)


def quantile_loss(quantiles, labels):
    return pinball(quantiles, labels, LEVELS)


def absolute_loss(parameters, labels):
    """One member a parameter."""
    return (parameters - labels[:, None]).abs()


def best_offsets(loss, parameters, labels, radius):
    """Reads them off a map of each pixel's row and column, which comes along with the parameters: (N, members, 2)."""
    grid = torch.stack(torch.meshgrid(*map(torch.arange, parameters.shape[2:]), indexing="ij"))
    calls = []

    def noting(read, heights):
        calls.append(read[:, :2].long())
        return loss(read[:, 2:], heights)

    sparse_loss(noting, torch.cat([grid[None], parameters], dim=1), labels, radius)
    return calls[-1].view(-1, len(labels.row), 2).movedim(0, 1) - torch.stack([labels.row, labels.col], dim=1)[:, None]


def track(rows, cols, heights):
    zeros = torch.zeros(len(rows), dtype=torch.long)
    return SparseLabels(
        zeros, torch.tensor(rows), torch.tensor(cols), torch.tensor(heights, dtype=torch.float32), zeros
    )


def ramp(side=9):
    """Each pixel is 10 times its row plus its column."""
    return (10.0 * torch.arange(side)[:, None] + torch.arange(side))[None, None]


def test_when_given_the_reference_case_then_offsets_and_losses_match(cases):
    case = json.loads((cases / "shift_loss.json").read_text())
    row, col = torch.meshgrid(torch.arange(12.0), torch.arange(12.0), indexing="ij")
    z = torch.tensor(norm.ppf(STANDARD_LEVELS), dtype=torch.float32)[:, None, None]
    prediction = (10 + 8 * torch.sin(0.9 * row) + 2 * torch.cos(1.3 * col) + 2 * z)[None]
    tracks, rows, cols, heights = zip(*case["labels_as_track_row_col_height"], strict=True)
    labels = track(rows, cols, heights)._replace(track=torch.tensor(tracks))
    offsets = best_offsets(quantile_loss, prediction, labels, 1)[:, 0].tolist()
    assert offsets == [case["chosen_offset_as_row_col"][str(number)] for number in tracks]
    assert sparse_loss(quantile_loss, prediction, labels, 1).item() == pytest.approx(case["pinball_with_shift"], 1e-5)
    assert sparse_loss(quantile_loss, prediction, labels).item() == pytest.approx(case["pinball_without_shift"], 1e-5)


@given(st.integers(0, 10_000), st.integers(1, 60))
def test_when_labels_are_random_then_value_and_gradient_equal_the_dense_loss(seed, count):
    heights, tracks, labels = random_tracks(2, 12, count, seed)
    prediction = (20 * torch.rand(2, 11, 12, 12, generator=torch.Generator().manual_seed(seed))).requires_grad_()
    dense = dense_shift_loss(lambda q, y: dense_pinball(q, y, LEVELS), prediction, heights, tracks)
    sparse = sparse_loss(quantile_loss, prediction, labels, 1)
    torch.testing.assert_close(sparse, dense)
    torch.testing.assert_close(*(torch.autograd.grad(loss, prediction)[0] for loss in (sparse, dense)))


def test_when_all_offsets_tie_then_none_is_taken():
    labels = track([2, 3, 4, 5, 6], [4] * 5, [1.0] * 5)
    assert not best_offsets(absolute_loss, torch.zeros(1, 1, 9, 9), labels, 1).any()


@pytest.mark.parametrize(("count", "loss"), [(4, 1.0), (5, 0.0)])
def test_when_a_track_has_under_five_labels_then_it_stays(count, loss):
    rows = list(range(2, 2 + count))
    assert sparse_loss(absolute_loss, ramp(), track(rows, [4] * count, [10 * r + 5 for r in rows]), 1) == loss


def test_when_a_label_is_on_the_edge_then_it_does_not_vote_and_is_read_clamped():
    # One inner label wants a step to the right. Four on the right edge would outvote it with a step to the left.
    labels = track([4, 2, 3, 5, 6], [4, 8, 8, 8, 8], [45, 27, 37, 57, 67])
    assert best_offsets(absolute_loss, ramp(), labels, 1)[:, 0].tolist() == [[0, 1]] + [[0, 0]] * 4
    assert sparse_loss(absolute_loss, ramp(), labels, 1).item() == pytest.approx(4 / 5)


def test_when_the_radius_is_two_then_a_track_can_move_two_pixels():
    labels = track([2, 3, 4, 5, 6], [4] * 5, [10 * (row - 2) + 6 for row in range(2, 7)])
    assert sparse_loss(absolute_loss, ramp(), labels, 2) == 0
    assert sparse_loss(absolute_loss, ramp(), labels, 1) > 0


def test_when_a_head_has_members_then_each_chooses_its_own_offsets():
    members = torch.cat([ramp() + 1, ramp() - 10], dim=1)
    labels = track([2, 3, 4, 5, 6], [4] * 5, [10 * row + 4 for row in range(2, 7)])
    assert best_offsets(absolute_loss, members, labels, 1)[0].tolist() == [[0, -1], [1, 0]]
    assert sparse_loss(absolute_loss, members, labels, 1) == 0


@pytest.mark.parametrize("radius", [0, 1])
def test_when_a_batch_has_no_label_then_loss_and_gradients_are_zero(radius):
    prediction = torch.randn(2, 11, 8, 8, requires_grad=True)
    none = SparseLabels(*(column[:0] for column in track([1], [1], [1.0])))
    loss = sparse_loss(quantile_loss, prediction, none, radius)
    loss.backward()
    assert loss == 0
    assert not prediction.grad.any()
