import numpy as np
import pytest
import torch

from canopy_bench.backbones import InputShape
from canopy_bench.backbones.timm_unet import TimmUNet
from canopy_bench.backbones.unet3d import SmallUNet
from canopy_bench.core.errors import InputError
from canopy_bench.methods.neural.model import Model, ModelFactory
from canopy_bench.methods.neural.plugins import find_backbone, find_head
from canopy_bench.methods.neural.weights import GivenBackbone
from canopy_evaluators.cost.operations import count_operations
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_heads import Target
from tests.benchmarks.plain import PlainUNet
from tests.paper_weights import CASE, loaded, paper_factory, seeded_tensors


@torch.no_grad()
def test_when_given_the_authors_checkpoint_then_unet3d_gives_the_reference_output(tmp_path):
    tensors = seeded_tensors()
    torch.save({f"module.{name}": value for name, value in tensors.items()}, tmp_path / "authors.pt")
    encoder, point = loaded(GivenBackbone.read(tmp_path / "authors.pt"), 32)
    image = torch.from_numpy(np.random.RandomState(1).random_sample((1, 16, 12, 32, 32))).float()
    features = encoder(image)
    assert point(features)[0, 0].diagonal().tolist() == pytest.approx(
        CASE["point_output_diagonal"], abs=CASE["tolerance"]
    )
    torch.testing.assert_close(features, PlainUNet(tensors)(image), atol=1e-3, rtol=0)


def test_when_unet3d_has_the_papers_heads_then_parameters_and_operations_are_the_papers():
    # Operations grow exactly with the area, and the paper's patch is 64 times this one.
    factory, image = paper_factory(32), torch.zeros(1, 16, 12, 32, 32)
    encoders = [factory.encoder()]
    point, quantile = (Model(encoders, factory.head(find_head(name), 64)) for name in ("point", "quantile"))
    assert [sum(w.numel() for w in model.parameters()) for model in (point, quantile)] == [84_991_169, 85_065_931]
    executed = count_operations(quantile, image).macs
    quantile.encoders[0].backbone.shortcuts = False
    nominal = count_operations(quantile, image)
    assert (64 * nominal.macs / 1e9, nominal.partial) == (pytest.approx(423.37, abs=0.01), False)
    assert 0.6 < executed / nominal.macs < 0.91


@pytest.mark.parametrize("name", ["local", "small", "timm:resnet18"])
@pytest.mark.filterwarnings("ignore")
def test_when_fvcore_counts_a_backbone_then_it_agrees_but_for_norms_and_interpolation(name):
    try:
        from fvcore.nn import FlopCountAnalysis
    except (ImportError, AttributeError):
        pytest.skip("fvcore needs TorchScript, which this torch no longer has")
    shape = InputShape(4, 3, 64, 64)
    encoder = ModelFactory(find_backbone(name), shape, Target(STANDARD_LEVELS, 10, 5)).for_backbone().encoder().eval()
    encoder.backbone.shortcuts = False
    image = torch.zeros(1, *shape)
    ours, theirs = count_operations(encoder, image).macs, FlopCountAnalysis(encoder, image)
    assert ours == sum(theirs.by_operator()[kind] for kind in ("conv", "linear", "matmul", "einsum", "addmm", "bmm"))
    assert ours == pytest.approx(theirs.total(), rel=0.03)


@pytest.mark.parametrize("shape", [(1, 1, 16, 16), (14, 2, 18, 23), (3, 5, 17, 32), (2, 12, 16, 16)])
def test_when_given_any_bands_dates_and_size_then_the_small_unet_uses_every_date(shape):
    backbone, image = SmallUNet(InputShape(*shape)), torch.randn(2, *shape, requires_grad=True)
    features = backbone(image)
    assert features.shape == (2, 16, *shape[2:])
    assert torch.autograd.grad(features.square().sum(), image)[0].abs().sum(dim=(0, 3, 4)).all()
    backbone.shortcuts = False
    torch.testing.assert_close(backbone(image), features, atol=1e-4, rtol=0)


@pytest.mark.parametrize("dates", [3, 4, 8])
@pytest.mark.parametrize("step_bytes", [1, 2**19, 2**24])
@torch.no_grad()
def test_when_wide_layers_take_shortcuts_then_features_are_the_same(dates, step_bytes, monkeypatch):
    monkeypatch.setattr("canopy_bench.backbones.cpu_inference._STEP_BYTES", step_bytes)
    backbone, image = SmallUNet(InputShape(2, dates, 20, 24), width=64, levels=2), torch.randn(2, 2, dates, 20, 24) + 3
    features = backbone(image)
    backbone.shortcuts = False
    torch.testing.assert_close(features, backbone(image), atol=2e-4, rtol=0)


@pytest.mark.parametrize("model", ["test_resnet", "test_vit", "swin_tiny_patch4_window7_224"])
@torch.no_grad()
def test_when_the_encoder_is_any_kind_of_timm_model_then_features_have_the_images_size(model):
    assert TimmUNet(InputShape(3, 2, 64, 64), model).eval()(torch.randn(1, 3, 2, 64, 64)).shape == (1, 32, 64, 64)


def test_when_the_timm_model_is_misspelt_then_a_near_one_is_named():
    with pytest.raises(InputError, match="Did you mean 'resnet18'"):
        TimmUNet(InputShape(3, 1, 32, 32), "resnet_18")


class Runs:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_when_a_checkpoint_holds_code_then_it_is_refused_and_not_run(tmp_path):
    torch.save({"weight": torch.zeros(1), "extra": Runs(tmp_path / "ran")}, tmp_path / "bad.pt")
    with pytest.raises(InputError, match="never loaded"):
        GivenBackbone.read(tmp_path / "bad.pt")
    assert not (tmp_path / "ran").exists()
