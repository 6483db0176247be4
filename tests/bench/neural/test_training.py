from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import huber

from canopy_bench.io.imagery.scene import Window
from canopy_bench.methods.neural import loop
from canopy_bench.methods.neural.inference import border_predictor
from canopy_bench.methods.neural.method import HeadGroup
from canopy_bench.methods.neural.model import Encoder, state_of
from canopy_bench.methods.neural.plugins import Component, find_backbone, find_head
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.schedule import Schedule
from canopy_bench.methods.neural.stages import FoldTrainer, Variant
from canopy_bench.methods.neural.train_state import Losses, TrainState
from canopy_bench.tasks import Role, load_task
from canopy_heads import SparseLabels
from tests.bench.io.raster_fixtures import write_raster
from tests.sites import landscape, write_site

CPU = Runtime(torch.device("cpu"))


def trainer_of(path, runtime=CPU, **settings):
    task = load_task(str(path))
    return FoldTrainer(task, task.folds[0], find_backbone("small"), replace(task.training, **settings), 0, runtime)


def fitted(trainer, head, train="head"):
    variant = Variant(find_head(head), True)
    return HeadGroup([[trainer]], train, [variant]).fitted(variant, trainer.fold)


@pytest.fixture
def passes(monkeypatch):
    """The sizes of the batches that go through any backbone."""
    sizes, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda self, x, *rest: sizes.append(len(x)) or forward(self, x, *rest))
    return sizes


@pytest.mark.parametrize("train", ["head", "full"])
def test_when_models_are_fitted_then_steps_see_training_labels_and_early_stopping_validation_labels(
    tmp_path, monkeypatch, train
):
    seen = {True: set(), False: set()}

    class Watching(find_head("gaussian").factory):
        def loss(self, parameters, labels):
            seen[self.training].update(labels.flatten().tolist())
            return super().loss(parameters, labels)

    trainer = trainer_of(write_site(tmp_path, labels=lambda frame: frame.assign(height=5 + frame.index / 128)))
    variant = Variant(Component("watching", Watching), True)
    monkeypatch.setattr(Component, "describe", lambda self: {"name": self.name})
    HeadGroup([[trainer]], train, [variant]).fitted(variant, trainer.fold)
    for role, learning in ((Role.TRAIN, True), (Role.VALIDATION, False)):
        assert seen[learning] == set(trainer.task.sample(trainer.fold, role)["label"])


def test_when_the_schedule_runs_then_it_warms_up_for_a_tenth_and_decays_to_zero():
    rates = [Schedule(10, 3, 1.0, 0, groups=10).rate(step) for step in range(100)]
    assert rates == pytest.approx([*np.arange(1, 11) / 10, *np.arange(90, 0, -1) / 90])


def test_when_validation_stops_improving_then_training_stops_and_keeps_the_best_epoch(site):
    trainer = trainer_of(site)
    state = TrainState("point", "", trainer.train_frozen([Variant(find_head("point"), False)])[0].model, 0, 0, CPU)
    for loss in (3, 1, 2, 1.5):
        assert state.active
        state.average.head.point.bias.fill_(loss)
        state.end_epoch(Losses(0, loss), epochs=10, patience=2)
    assert not state.active
    state.finish()
    assert state.model.head.point.bias.item() == 1


@pytest.mark.parametrize(("gib", "expected"), [("10", [41, 0]), ("0", [82, 82])])
def test_when_heads_train_together_then_they_share_passes_and_reuse_features_that_fit(
    site, passes, monkeypatch, gib, expected
):
    monkeypatch.setenv("CANOPY_BENCH_CACHE_GIB", gib)
    counts = []
    for names in (("quantile", "ensemble"), ("gaussian",)):
        trainer = trainer_of(site)
        assert trainer.shared
        passes.clear()
        trainer.train_frozen([Variant(find_head(name), shift) for name in names for shift in (False, True)])
        counts.append(sum(passes))
    assert counts == expected


def test_when_data_or_a_setting_changes_then_the_cached_backbone_is_not_reused(tmp_path, passes):
    path = write_site(tmp_path)

    def trains(**settings):
        passes.clear()
        return bool(trainer_of(path, **settings).shared and passes)

    assert [trains(), trains(), trains(head_epochs=5), trains(learning_rate=0.01), trains(batch_size=8)] == [
        True,
        False,
        False,
        True,
        True,
    ]
    write_raster(tmp_path / "image.tif", landscape(160, seed=1)[1])
    assert trains()
    write_site(tmp_path, labels=lambda frame: frame.assign(height=frame["height"][::-1].to_numpy()))
    assert trains()


def test_when_only_the_backbone_is_evicted_and_comes_out_otherwise_then_its_old_features_and_heads_are_not_used(
    site, private_cache, monkeypatch, tmp_path
):
    def median():
        trainer = trainer_of(site)
        return fitted(trainer, "quantile").predict_labels(trainer.task.sample(trainer.fold, Role.TEST))["quantile_0.5"]

    assert (trainer := trainer_of(site)).factory
    prepared = set(private_cache.iterdir())
    assert trainer.shared
    (backbone,) = set(private_cache.iterdir()) - prepared
    first = median()
    backbone.unlink()
    # Like another number of threads, this changes the weights and no key.
    monkeypatch.setattr("canopy_bench.methods.neural.train_state.AVERAGED_SHARE", 0.5)
    after_eviction = median()
    monkeypatch.setenv("CANOPY_BENCH_CACHE", str(tmp_path))
    assert np.array_equal(after_eviction, median())
    assert not np.array_equal(after_eviction, first)


def test_when_training_is_interrupted_then_it_resumes_to_the_same_weights(site, monkeypatch, tmp_path, passes):
    whole = trainer_of(site, epochs=3).shared
    monkeypatch.setenv("CANOPY_BENCH_CACHE", str(tmp_path))
    monkeypatch.setattr(loop, "CHECKPOINT_S", 0)
    monkeypatch.setattr(loop, "_CHECKPOINT_OVERHEAD", np.inf)
    learn = TrainState.learn

    def interrupted(self, *step):
        if self.steps == 17:
            raise KeyboardInterrupt
        learn(self, *step)

    with monkeypatch.context() as patch:
        patch.setattr(TrainState, "learn", interrupted)
        with pytest.raises(KeyboardInterrupt):
            assert trainer_of(site, epochs=3).shared
    passes.clear()
    resumed = trainer_of(site, epochs=3).shared
    torch.testing.assert_close(state_of(resumed.encoder), state_of(whole.encoder), rtol=0, atol=0)
    assert resumed.curve == whole.curve == trainer_of(site, epochs=3).shared.curve
    assert len(passes) == 10 + 2 * 2  # the steps left, and two validations of two batches


def test_when_the_weights_stand_still_then_the_curve_has_the_losses_of_the_predictions(tmp_path):
    trainer = trainer_of(write_site(tmp_path, tracks=False), epochs=2, head_epochs=2, learning_rate=1e-8, batch_size=64)
    variant = Variant(find_head("point"), False)
    network = HeadGroup([[trainer]], "head", [variant]).fitted(variant, trainer.fold)
    curves = pd.DataFrame(network.curves()).set_index(["network", "epoch"])
    assert list(curves.index) == [("backbone", 1), ("backbone", 2), ("point", 1), ("point", 2)]
    for role, column in ((Role.TRAIN, "training_loss"), (Role.VALIDATION, "validation_loss")):
        labels = trainer.task.sample(trainer.fold, role)
        scene = trainer.task.patches.scenes[0]
        median = network.predict_window(scene, Window(0, 0, 160, 160))[0, labels["row"], labels["col"]]
        assert curves.loc["point", column].tolist() == pytest.approx(
            [huber(3, median - labels["label"]).mean()] * 2, 0.02
        )


@pytest.mark.parametrize(("given", "expected"), [(None, 1), ("2", 2)])
def test_when_a_network_is_small_then_it_runs_on_one_thread_unless_the_user_set_more(
    site, monkeypatch, given, expected
):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if given:
        monkeypatch.setenv("OMP_NUM_THREADS", given)
    with CPU.active():
        torch.set_num_threads(2)
        with CPU.active():
            CPU.choose_threads(torch.nn.Linear(1000, 1000))
            assert torch.get_num_threads() == 2
            trainer_of(site).check_backbone()
            assert torch.get_num_threads() == expected
        assert torch.get_num_threads() == 2


def test_when_the_prediction_steps_by_over_the_threshold_then_both_sides_are_border():
    height = torch.tensor([0.0, 0, 0, 10, 10, 10, 20.5, 20.5]).repeat(1, 1, 3, 1)
    labels = SparseLabels(torch.tensor(0), torch.tensor(0), torch.arange(8), None, None)
    assert border_predictor(lambda x: x, 10)(height, labels)["border"].tolist() == [False] * 5 + [True, True, False]


def test_when_trained_in_bfloat16_then_predictions_are_float32_and_as_good(site):
    errors = []
    for precision in ("float32", "bfloat16"):
        trainer = trainer_of(site, replace(CPU, precision=precision), epochs=12)
        tested = trainer.task.sample(trainer.fold, Role.TEST)
        median = fitted(trainer, "quantile").predict_labels(tested)["quantile_0.5"]
        errors.append(np.abs(median - tested["label"]).mean())
        assert (median.dtype, len(np.unique(median)) > 0.95 * len(median)) == (np.float32, True)
    assert errors[1] < 1.1 * errors[0]
