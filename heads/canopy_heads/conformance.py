"""Checks that any head, built in or not, keeps the contract."""

from collections.abc import Callable
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from canopy_heads.base import Head, HeadError, Target
from canopy_heads.shift import SparseLabels, gather, sparse_loss

Build = Callable[[int, Target], Head]

_WIDTH = 16
_SIDE = 16
_MEANS = (12.0, 24.0)
_SDS = (1.0, 3.0)
_STEPS = 500
_COVERAGE_TOLERANCE = 0.07


class CheckResult(NamedTuple):
    """`problem` is None for a check that passed."""

    check: str
    problem: str | None


def check_head(build: Build, levels: tuple[float, ...]) -> list[CheckResult]:
    """Runs every check on a fresh head. One that raises has failed, and the others still run."""
    target = Target(levels, centre=18.0, scale=6.4)
    checks = {
        "shapes": _shapes,
        "ordered quantiles": _ordered,
        "finite gradients at zero labels": _finite_gradients,
        "saving and loading": _round_trip,
        "learns a known distribution": _learns,
    }
    results = []
    for name, check in checks.items():
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            try:
                check(lambda: build(_WIDTH, target))
                results.append(CheckResult(name, None))
            except Exception as error:
                named = str(error) if isinstance(error, HeadError) else f"{type(error).__name__}: {error}"
                results.append(CheckResult(name, named))
    return results


def check_shapes(head: Head) -> None:
    """Checks only shapes, so it is quick enough to run before any training."""
    for member in head.members():
        member.start_from(torch.nn.Conv2d(head.width, 1, kernel_size=1))
    features, labels = _sample(head.width)
    parameters = head(features)
    _require(
        parameters.ndim == 4 and (len(parameters), *parameters.shape[2:]) == (len(features), _SIDE, _SIDE),
        f"forward gave {tuple(parameters.shape)} for {tuple(features.shape)}, not (patches, P, rows, columns).",
    )
    read, count = gather(parameters, labels), len(labels.height)
    loss = head.loss(read, labels.height)
    _require(
        loss.shape in {(count,), (count, len(head.members()))},
        f"loss gave {tuple(loss.shape)} for {count} labels: it must give one value a label, unreduced.",
    )
    _require(loss.requires_grad, "loss does not depend on any trainable weight.")
    _require(0.5 in head.levels, "levels must include the median, 0.5.")
    shape = tuple(head.quantiles(read, head.levels).shape)
    _require(shape == (count, len(head.levels)), f"quantiles gave {shape}, not {(count, len(head.levels))}.")


def _require(condition: bool | Tensor, problem: str) -> None:
    if not condition:
        raise HeadError(problem)


def _sample(width: int, patches: int = 4) -> tuple[Tensor, SparseLabels]:
    """Draws pixels of two kinds, told apart by the features, each with its own Gaussian labels."""
    kind = torch.rand(patches, 1, _SIDE, _SIDE) < 0.5
    features = (kind == (torch.arange(width) % 2 == 0)[:, None, None]).float()
    patch, row, col = torch.ones(patches, _SIDE, _SIDE).nonzero().unbind(dim=1)
    index = kind.flatten().long()
    height = torch.normal(torch.tensor(_MEANS)[index], torch.tensor(_SDS)[index])
    return features, SparseLabels(patch, row, col, height, patch * _SIDE + row)


def _predict(head: Head, features: Tensor, labels: SparseLabels) -> Tensor:
    with torch.no_grad():
        return head.eval().quantiles(gather(head(features), labels), head.levels)


def _shapes(fresh: Callable[[], Head]) -> None:
    check_shapes(fresh())


def _ordered(fresh: Callable[[], Head]) -> None:
    features, labels = _sample(_WIDTH)
    quantiles = _predict(fresh(), torch.randn_like(features), labels)
    _require(quantiles.isfinite().all(), "some quantiles are not finite.")
    _require((quantiles.diff(dim=1) >= 0).all(), "a higher level has a lower quantile.")


def _finite_gradients(fresh: Callable[[], Head]) -> None:
    features, labels = _sample(_WIDTH)
    batches = {
        "no labels": SparseLabels(*(column[:0] for column in labels)),
        "labels of 0": labels._replace(height=torch.zeros_like(labels.height)),
    }
    for name, batch in batches.items():
        head = fresh()
        loss = sparse_loss(head.loss, head(features), batch, radius=1)
        loss.backward()
        values = [loss, *(weight.grad for weight in head.parameters() if weight.grad is not None)]
        _require(all(value.isfinite().all() for value in values), f"a batch with {name} gives NaN or infinity.")


def _round_trip(fresh: Callable[[], Head]) -> None:
    features, labels = _sample(_WIDTH)
    saved, loaded = _trained(fresh(), steps=2), fresh()
    stored = safetensors.torch.save({name: value.clone() for name, value in saved.state_dict().items()})
    loaded.load_state_dict(safetensors.torch.load(stored))
    _require(
        torch.equal(_predict(saved, features, labels), _predict(loaded, features, labels)),
        "a loaded head predicts other values: keep all state in parameters or buffers.",
    )


def _learns(fresh: Callable[[], Head]) -> None:
    head = _trained(fresh(), _STEPS)
    features, labels = _sample(_WIDTH, patches=32)
    covered = labels.height[:, None] <= _predict(head, features, labels)
    for kind in (0, 1):
        shares = covered[features[:, 0].flatten() == kind].float().mean(dim=0)
        for level, share in zip(head.levels, shares.tolist(), strict=True):
            _require(
                abs(share - level) <= _COVERAGE_TOLERANCE,
                f"after {_STEPS} steps on Gaussian labels of mean {_MEANS[kind]:g} and SD {_SDS[kind]:g}, "
                f"the {level:g} quantile is above {share:.2f} of them.",
            )


def _trained(head: Head, steps: int) -> Head:
    optimiser = torch.optim.Adam(head.parameters(), lr=0.01, betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.PolynomialLR(optimiser, steps, power=2)
    for _ in range(steps):
        features, labels = _sample(_WIDTH)
        optimiser.zero_grad()
        sparse_loss(head.loss, head(features), labels).backward()
        torch.nn.utils.clip_grad_norm_(head.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    return head
