import pytest
import timm
import torch

from canopy_bench.backbones import InputShape
from canopy_bench.backbones.timm_unet import TimmUNet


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
