from dataclasses import replace

import pytest
import torch

from canopy_bench.methods.neural.plugins import find_backbone, find_head
from canopy_bench.methods.neural.runtime import Runtime, has_bfloat16
from canopy_bench.methods.neural.stages import FoldTrainer, Variant
from canopy_bench.methods.neural.weights import GivenBackbone
from canopy_bench.tasks import Role, load_task
from canopy_evaluators.cost.operations import count_operations
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_heads import sparse_loss
from canopy_heads.quantile import pinball
from tests.benchmarks.measuring import fastest
from tests.benchmarks.plain import PlainUNet, dense_pinball, dense_shift_loss, random_tracks
from tests.paper_weights import loaded, seeded_tensors
from tests.sites import write_npz_site

CPU = torch.device("cpu")
LEVELS = torch.tensor(STANDARD_LEVELS)
BFLOAT16 = pytest.mark.skipif(not has_bfloat16(CPU), reason="this CPU has no bfloat16")


@pytest.fixture(scope="module")
def authors(tmp_path_factory):
    return GivenBackbone(tmp_path_factory.getbasetemp(), "seeded", seeded_tensors(), None)


def test_shift_loss(benchmark, report):
    heights, tracks, labels = random_tracks(6, 256, 200)
    prediction = (20 * torch.rand(6, 11, 256, 256)).requires_grad_()

    def with_gradient(loss):
        return loss, torch.autograd.grad(loss, prediction)[0]

    def dense():
        return with_gradient(dense_shift_loss(lambda q, y: dense_pinball(q, y, LEVELS), prediction, heights, tracks))

    def sparse():
        return with_gradient(sparse_loss(lambda q, y: pinball(q, y, LEVELS), prediction, labels, 1))

    torch.testing.assert_close(benchmark(sparse), dense(), atol=1e-9, rtol=1e-5)
    plain, tuned = fastest(dense, 5), benchmark.stats["min"]
    report(plain_ms=1000 * plain, tuned_ms=1000 * tuned, ratio=plain / tuned)
    assert plain / tuned >= 50


@pytest.mark.parametrize(("precision", "wanted"), [("float32", 1.2), pytest.param("bfloat16", 1.5, marks=BFLOAT16)])
@torch.no_grad()
def test_unet3d_inference(benchmark, report, authors, precision, wanted):
    encoder, baseline, image = loaded(authors, 256)[0], PlainUNet(authors.tensors), torch.rand(1, 16, 12, 256, 256)
    with Runtime(CPU, precision).autocast():
        features = benchmark.pedantic(encoder, (image,), rounds=3, warmup_rounds=1)
    difference = (features - baseline(image)).abs()
    assert difference.max() < 1e-3 if precision == "float32" else difference.mean() < 0.02
    plain, tuned = fastest(lambda: baseline(image), 3), benchmark.stats["min"]
    matrix = torch.rand(4096, 4096, dtype=getattr(torch, precision))
    peak = 4096**3 / fastest(lambda: matrix @ matrix, 3)
    share = count_operations(encoder, image).macs / tuned / peak
    report(plain_s=plain, tuned_s=tuned, ratio=plain / tuned, share_of_matrix_rate=share, matrix_gflops=2 * peak / 1e9)
    assert plain / tuned >= wanted
    assert precision == "float32" or share >= 0.4


@pytest.mark.parametrize(("precision", "wanted"), [("float32", 15), pytest.param("bfloat16", 30, marks=BFLOAT16)])
def test_paper_heads_on_a_frozen_unet3d(benchmark, report, authors, tmp_path, precision, wanted):
    """Ten epochs on four patches of 32 pixels, with one more to validate on, from a cold cache."""
    task = load_task(str(write_npz_site(tmp_path, samples=7, side=32)))
    settings = replace(task.training, head_epochs=10, patience=10)
    trainer = FoldTrainer(
        task, task.folds[0], find_backbone("unet3d"), settings, 0, Runtime(CPU, precision), given=authors
    )
    variants = [
        Variant(find_head(name), shift)
        for name in ("point", "quantile", "gaussian", "log-gaussian")
        for shift in (False, True)
    ]
    train, validation = (dense_batch(trainer.examples(role)) for role in (Role.TRAIN, Role.VALIDATION))
    assert trainer.shared
    torch.optim.AdamW([torch.zeros(1)])  # imports what both sides need

    def one_head_at_a_time():
        backbone = PlainUNet(authors.tensors)
        for variant in variants:
            head = variant.head.factory(64, trainer.factory.target)
            optimiser = torch.optim.AdamW(head.parameters())
            for _ in range(10):
                optimiser.zero_grad()
                dense_loss(backbone, head, *train, variant.shift).backward()
                torch.nn.utils.clip_grad_norm_(head.parameters(), 1)
                optimiser.step()
                with torch.no_grad():
                    dense_loss(backbone, head, *validation, variant.shift)

    trained = benchmark.pedantic(trainer.train_frozen, (variants,), rounds=1)
    assert [own.members[0].steps for own in trained] == [10] * 8
    plain, tuned = fastest(one_head_at_a_time, 1), benchmark.stats["min"]
    report(plain_s=plain, tuned_s=tuned, ratio=plain / tuned)
    assert plain / tuned >= wanted


def dense_batch(examples):
    patches = sorted(patch for number in range(examples.groups) for patch in examples.group(number))
    images = torch.stack([torch.from_numpy(examples.patches.read(patch)) for patch in patches])
    heights = torch.zeros(len(images), *images.shape[-2:])
    tracks = heights.long()
    for index, labels in enumerate(map(examples.labels, patches)):
        heights[index, labels.row, labels.col] = torch.from_numpy(labels.height)
        tracks[index, labels.row, labels.col] = torch.from_numpy(labels.track + 1)
    return images, heights, tracks


def dense_loss(backbone, head, images, heights, tracks, shift):
    def pixel_loss(parameters, labels):
        return head.loss(parameters.movedim(1, -1).flatten(0, 2), labels.flatten()).reshape(labels.shape)

    with torch.no_grad():
        features = backbone(images)
    return dense_shift_loss(pixel_loss, head(features), heights, tracks, shift)
