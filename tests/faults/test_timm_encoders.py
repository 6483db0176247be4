from itertools import count

import pytest
import timm
import torch

from canopy_bench.backbones import InputShape, frozen_timm
from canopy_bench.backbones.frozen_timm import FrozenTimm
from canopy_bench.backbones.timm_unet import TimmUNet
from canopy_bench.core.cache import Cache
from canopy_bench.core.errors import InputError
from canopy_heads import SparseLabels
from tests.sites import write_site


@pytest.mark.parametrize(
    ("model", "side"),
    [("inception_v3", 64), ("test_vit", 72), ("dla46_c", 72), ("skresnet18", 32)],
    ids=["needs larger patches", "needs whole tokens", "needs even halves", "normalises pooled features"],
)
def test_when_an_encoder_does_not_take_the_patch_as_it_is_then_it_still_trains_on_one(model, side):
    backbone = TimmUNet(InputShape(3, 1, side, side), model)
    features = backbone(torch.randn(1, 3, 1, side, side))
    features.mean().backward()
    assert features.shape == (1, 32, side, side)
    assert next(backbone.encoder.parameters()).grad.abs().sum() > 0


def test_when_an_encoder_is_tried_out_then_its_weights_and_statistics_stay_as_timm_made_them():
    torch.manual_seed(0)
    plain = timm.create_model("test_resnet", features_only=True)
    torch.manual_seed(0)
    backbone = TimmUNet(InputShape(3, 1, 72, 72), "test_resnet")
    torch.testing.assert_close(backbone.encoder.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert all(module.training for module in backbone.modules())


def test_when_an_encoder_gives_no_feature_maps_then_the_run_is_refused_before_training(bench, site, monkeypatch):
    create_model = timm.create_model

    def giving_tokens(*arguments, **options):
        encoder = create_model(*arguments, **options)
        encoder.register_forward_hook(lambda module, inputs, levels: [level.flatten(2) for level in levels])
        return encoder

    monkeypatch.setattr(timm, "create_model", giving_tokens)
    ran = bench("run", "--task", site, "--backbone", "timm:test_resnet")
    assert ran.refused("test_resnet cannot be a UNet's encoder", "timm:resnet18")


def test_when_a_download_fails_then_it_is_tried_once_and_named(bench, site, monkeypatch):
    calls = []

    def offline(*arguments, **options):
        calls.append(arguments)
        raise ConnectionError("no route to the weights")

    monkeypatch.setattr(timm, "create_model", offline)
    assert bench("run", "--task", site, "--backbone", "timm:test_resnet", "--pretrained").refused("no route")
    assert len(calls) == 1


@pytest.fixture
def encoded(monkeypatch):
    """Stands in for published weights, which differ on each download, and notes the patches that they encode."""
    create_model, patches, seeds = timm.create_model, [], count()

    def downloading(model, pretrained, **options):
        assert pretrained
        torch.manual_seed(next(seeds))
        encoder = create_model(model, **options)
        encoder.register_forward_pre_hook(lambda _, inputs: patches.extend(map(float, inputs[0][:, 0, 9, 30])))
        return encoder

    monkeypatch.setattr(timm, "create_model", downloading)
    frozen_timm._published_encoder.cache_clear()
    yield patches
    frozen_timm._published_encoder.cache_clear()


@pytest.mark.parametrize("model", ["test_vit", "test_resnet"])
def test_when_an_encoder_is_frozen_then_its_map_is_the_same_at_labels_and_from_the_cache(encoded, model):
    backbone, images = FrozenTimm(InputShape(3, 2, 40, 30), model).eval(), torch.randn(2, 3, 2, 40, 30)
    wanted, (patch, row, col) = backbone(images), torch.ones(2, 40, 30).nonzero().T
    backbone.cache = Cache()
    for _ in range(2):
        found = backbone.at_labels(images, SparseLabels(patch, row, col, row, row))
        torch.testing.assert_close(found, wanted[patch, :, row, col])


def test_when_the_published_weights_change_then_a_stored_decoder_is_refused(encoded):
    stored = FrozenTimm(InputShape(3, 1, 16, 16), "test_resnet").state_dict()
    assert not any(name.startswith("encoder") for name in stored)
    FrozenTimm(InputShape(3, 1, 16, 16), "test_resnet").load_state_dict(stored)
    frozen_timm._published_encoder.cache_clear()
    with pytest.raises(InputError, match="other weights"):
        FrozenTimm(InputShape(3, 1, 16, 16), "test_resnet").load_state_dict(stored)


def test_when_an_encoder_is_frozen_then_all_folds_encode_each_turn_of_a_patch_once(bench, quick, tmp_path, encoded):
    options = ("--backbone", "frozen:test_resnet", "--epochs", 1, "--head-epochs", 1, "--no-forest")
    task = write_site(tmp_path, side=80)
    assert bench("run", "--task", task, "--folds", 2, *options, "--out", "out").status == 0
    assert 0.95 * len(encoded) < len(set(encoded))
    assert bench("predict", "out/quantile+frozen-test_resnet", "--task", task, "--out", "map.tif").status == 0
