import numpy as np
import pytest
import torch
from scipy import integrate, stats

from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_evaluators.statistics import mean_pinball
from canopy_evaluators.true_value import with_noise
from canopy_heads import GaussianHead, HeadError, SparseLabels, Target, registered, shift_loss, sparse_loss

TARGET = Target(STANDARD_LEVELS, centre=20.0, scale=6.0)
WITH_INTERVALS = sorted(set(registered()) - {"point"})


def built(name, rows=5):
    torch.manual_seed(0)
    head = registered()[name](4, TARGET)
    parameters = head(torch.randn(1, 4, rows, 1))[0, :, :, 0].T.detach().double()
    return head, parameters, torch.linspace(12, 31, rows).double(), torch.linspace(0.3, 5, rows).double()


@pytest.mark.parametrize("name", registered())
def test_when_the_sd_is_0_then_the_loss_and_its_gradient_are_the_plain_ones(name):
    head, parameters, labels, _ = built(name)
    parameters.requires_grad_()
    plain, noisy = head.loss(parameters, labels), head.loss(parameters, labels, torch.zeros_like(labels))
    torch.testing.assert_close(noisy, plain, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(loss.sum(), parameters)[0] for loss in (noisy, plain)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_when_the_head_is_gaussian_then_variances_add():
    head, parameters, labels, sd = built("gaussian")
    total = np.sqrt(head.log_variance(parameters).exp().numpy() + sd.numpy() ** 2)
    expected = -stats.norm.logpdf(labels, parameters[:, 0], total)
    np.testing.assert_allclose(head.loss(parameters, labels, sd), expected)


def test_when_the_head_is_evidential_then_its_likelihood_is_students_t_convolved_with_the_noise():
    head, parameters, labels, sd = built("evidential")
    head.penalty = 0
    nu, alpha, beta = (values.numpy() for values in head.evidence(parameters))
    for row, loss in enumerate(head.loss(parameters, labels, sd)):
        scale = np.sqrt(beta * (1 + nu) / (nu * alpha))[row]
        grid = np.linspace(-8, 8, 4001) * float(sd[row])
        true = stats.t.pdf(float(labels[row]) - grid, 2 * alpha[row], float(parameters[row, 0]), scale)
        density = integrate.trapezoid(true * stats.norm.pdf(grid, scale=float(sd[row])), grid)
        assert float(loss) == pytest.approx(-np.log(density), abs=1e-3)


def test_when_the_head_is_log_gaussian_then_the_label_has_the_true_mean_and_both_variances():
    head, parameters, labels, sd = built("log-gaussian")
    median, upper = head.quantiles(parameters, [0.5, stats.norm.cdf(1)]).numpy().T
    mean, variance = stats.lognorm.stats(np.log(upper / median), scale=median)
    shape = np.sqrt(np.log1p((variance + sd.numpy() ** 2) / mean**2))
    expected = -stats.norm.logpdf(labels.log(), np.log(mean) - shape**2 / 2, shape)
    np.testing.assert_allclose(head.loss(parameters, labels, sd), expected, rtol=1e-6)


def test_when_the_head_is_quantile_then_it_trains_on_the_quantiles_that_are_scored():
    head, parameters, labels, sd = built("quantile")
    scored = with_noise(head.levels, head.quantiles(parameters, head.levels).numpy().T, sd.numpy())
    expected = mean_pinball(labels.numpy(), scored, head.levels)
    np.testing.assert_allclose(head.loss(parameters, labels, sd), expected, rtol=1e-5)


def test_when_the_head_is_point_then_a_label_with_an_sd_of_delta_counts_half():
    head, parameters, _, _ = built("point")
    labels, sd = parameters[:, 0] + 1, torch.full((5,), head.delta).double()
    torch.testing.assert_close(head.loss(parameters, labels, sd), head.loss(parameters, labels) / 2)


@pytest.mark.parametrize("name", WITH_INTERVALS)
def test_when_trained_on_noisy_labels_then_a_head_finds_the_true_spread(name):
    head, parameters, _, _ = built(name, rows=2)
    sd = 1 + 3 * torch.rand(6000)
    labels = 20 + 2 * torch.randn(6000) + sd * torch.randn(6000)
    parameters[:, 0] = 19.5  # as a backbone would start it
    free = parameters[:1].float().clone().requires_grad_()
    optimiser = torch.optim.Adam([free], lr=0.1)
    for _ in range(120):
        optimiser.zero_grad()
        head.loss(free.expand(len(labels), -1), labels, sd).mean().backward()
        optimiser.step()
    low, high = head.quantiles(free.detach(), [0.1, 0.9])[0].tolist()
    assert stats.norm.cdf(high, 20, 2) - stats.norm.cdf(low, 20, 2) == pytest.approx(0.8, abs=0.04)


def test_when_a_track_is_shifted_then_each_label_keeps_its_sd():
    head, heights = GaussianHead(4, TARGET), torch.rand(12, 12) * 30
    outputs = torch.stack([heights, torch.zeros(12, 12)])[None]
    row, col, sd = torch.arange(2, 10), torch.full((8,), 5), torch.linspace(0.1, 4, 8)
    labels = SparseLabels(row * 0, row, col, heights[row, col + 1], row * 0)
    expected = 0.5 * torch.log(2 * torch.pi * (9 + sd**2)).mean()
    torch.testing.assert_close(sparse_loss(head.loss, outputs, labels, 1, sd), expected)
    rasters = torch.full((2, 1, 12, 12), torch.nan)
    rasters[0, 0, row, col], rasters[1, 0, row, col] = labels.height, sd
    tracks = torch.zeros(1, 12, 12, dtype=torch.long)
    torch.testing.assert_close(shift_loss(head, outputs, rasters[0], tracks, label_sd=rasters[1]), expected)
    with pytest.raises(HeadError, match="0 or more"):
        shift_loss(head, outputs, rasters[0], tracks, label_sd=-rasters[1])


def test_when_a_subclass_has_a_loss_without_the_sd_then_that_loss_is_used():
    class Absolute(GaussianHead):
        def loss(self, parameters, labels):
            return (parameters[:, 0] - labels).abs()

    place = torch.zeros(3, dtype=torch.long)
    labels = SparseLabels(place, place, place, torch.tensor([1.0, 2.0, 6.0]), place)
    assert sparse_loss(Absolute(4, TARGET).loss, torch.zeros(1, 2, 3, 3), labels, 0, torch.ones(3)) == 3
