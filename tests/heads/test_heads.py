import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from canopy_bench.methods.neural.plugins import available_heads, find_head
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_heads import HeadError, Target, register
from canopy_heads.conformance import check_head
from canopy_heads.gaussian import GaussianHead

# With this scale, a Gaussian's second parameter is its log variance.
TARGET = Target(STANDARD_LEVELS, centre=0.0, scale=2.0)
LEVELS = np.array(STANDARD_LEVELS)


def build(name, target=TARGET, **options):
    return find_head(name).factory(8, target, **options)


def rows(*parameters):
    return torch.tensor([parameters], dtype=torch.float64)


def assert_law(head, parameters, law, label=7.0):
    assert head.quantiles(parameters, STANDARD_LEVELS)[0].numpy() == pytest.approx(law.ppf(LEVELS), rel=1e-5)
    return head.loss(parameters, torch.tensor([label], dtype=torch.float64)).item()


@pytest.mark.parametrize("name", available_heads())
def test_when_a_head_is_built_in_then_it_passes_the_conformance_suite(name):
    assert [result for result in check_head(find_head(name).factory, STANDARD_LEVELS) if result.problem] == []


@pytest.mark.parametrize(
    ("method", "fault", "check"),
    [
        ("loss", lambda self, p, y: GaussianHead.loss(self, p, y).mean(), "shapes"),
        ("quantiles", lambda self, p, t: GaussianHead.quantiles(self, p, t).flip(1), "ordered quantiles"),
        ("loss", lambda self, p, y: GaussianHead.loss(self, p, y.log()), "finite gradients at zero labels"),
        ("quantiles", lambda self, p, t: GaussianHead.quantiles(self, p, t) + id(self) % 9973, "saving and loading"),
        (
            "quantiles",
            lambda self, p, t: GaussianHead.quantiles(self, p * torch.tensor([1, 2]), t),
            "learns a known distribution",
        ),
    ],
)
def test_when_a_head_has_a_fault_then_the_suite_names_it(method, fault, check):
    faulty = type("Faulty", (GaussianHead,), {method: fault})
    assert dict(check_head(faulty, STANDARD_LEVELS))[check]


def test_when_the_head_is_gaussian_then_it_agrees_with_scipy():
    law = stats.norm(1, 3)
    assert assert_law(build("gaussian"), rows(1, math.log(9)), law) == pytest.approx(-law.logpdf(7))


def test_when_the_head_is_log_gaussian_then_it_agrees_with_scipy_and_floors_its_labels():
    head, parameters = build("log-gaussian"), rows(30, 0)
    loss = assert_law(head, parameters, stats.lognorm(0.4, scale=30))
    assert loss == pytest.approx(-stats.norm(math.log(30), 0.4).logpdf(math.log(7)), 1e-5)
    assert len(head.loss(parameters.repeat(3, 1), torch.tensor([-2, 0, 0.1], dtype=torch.float64)).unique()) == 1
    assert (head.quantiles(rows(-500, 0), STANDARD_LEVELS) > 0).all()


def test_when_the_head_is_evidential_then_it_is_students_t():
    head, parameters = build("evidential", penalty=0), rows(10, 0.3, 1.2, 2)
    nu, alpha, beta = (value.item() for value in head.evidence(parameters))
    law = stats.t(2 * alpha, 10, math.sqrt(beta * (1 + nu) / (nu * alpha)))
    assert assert_law(head, parameters, law) == pytest.approx(-law.logpdf(7))
    assert sum(part.item() ** 2 for part in head.spread(parameters)) == pytest.approx(law.var())


@pytest.mark.parametrize(("weighting", "mean", "sd"), [("equal", 15, 5.788), ("inverse-variance", 10.59, 2.72)])
def test_when_members_are_merged_then_mean_and_sd_are_the_mixtures(weighting, mean, sd):
    head, parameters = build("ensemble", members=2, weighting=weighting), rows(10, 0, 20, math.log(16))
    median, upper = head.quantiles(parameters, [0.5, stats.norm.cdf(1)])[0].tolist()
    assert (median, upper - median) == pytest.approx((mean, sd), abs=0.005)
    assert math.hypot(*(part.item() for part in head.spread(parameters))) == pytest.approx(sd, abs=0.005)


def test_when_an_ensemble_has_one_member_then_it_keeps_its_sd():
    assert_law(build("ensemble", members=1), rows(10, math.log(9)), stats.norm(10, 3))


@given(st.lists(st.floats(-1e4, 1e4), min_size=11, max_size=11))
def test_when_the_quantile_head_has_any_outputs_then_its_quantiles_never_cross(outputs):
    assert (build("quantile").quantiles(rows(*outputs).float(), STANDARD_LEVELS).diff() >= 0).all()


def test_when_the_point_head_errs_then_its_loss_is_hubers_with_three_metres():
    assert build("point").loss(torch.zeros(2, 1), torch.tensor([2.0, 5.0])).tolist() == [2, 10.5]


@pytest.mark.parametrize("name", available_heads())
def test_when_under_autocast_then_the_last_layer_stays_in_float32(name):
    head = build(name, Target(STANDARD_LEVELS, centre=30.0, scale=9.0))
    features = torch.rand(1, 8, 6, 6).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        reduced = head(features)
    assert reduced.dtype == torch.float32
    torch.testing.assert_close(reduced[:, 0], head(features.float())[:, 0])


def test_when_being_compiled_then_edges_are_replicated_as_when_eager(monkeypatch):
    head, features = build("gaussian"), torch.rand(2, 8, 5, 7)
    eager = head(features)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    torch.testing.assert_close(head(features), eager)


def test_when_a_name_is_taken_then_registering_is_refused():
    with pytest.raises(HeadError, match="taken by GaussianHead"):
        register("gaussian")(GaussianHead)
