"""A head on a backbone, built again from a result folder."""

from collections.abc import Mapping
from dataclasses import replace

from canopy_bench.backbones import InputShape
from canopy_bench.core.errors import InputError
from canopy_bench.methods.base import GivenPlugin, Loading
from canopy_bench.methods.neural.inference import Network
from canopy_bench.methods.neural.model import Model, ModelFactory
from canopy_bench.methods.neural.plugins import Component, find_backbone, find_head
from canopy_bench.methods.neural.source_code import earlier_code_digest
from canopy_bench.methods.neural.weights import load_exactly, part_of, read_weights
from canopy_bench.results import Record, Result
from canopy_bench.results.folder import BACKBONE_FILE, HEAD_FILE, file_of
from canopy_heads import Target


def network_names(fold: int, inner_folds: int) -> list[str]:
    """Gives the prefix of the tensors of each of a fold's networks."""
    return [f"fold{fold}-inner{number}" for number in range(inner_folds)] or [f"fold{fold}"]


def load_network(result: Result, fold: int, loading: Loading) -> Network:
    record, head_file, backbone_file = result.record, file_of(result, HEAD_FILE), file_of(result, BACKBONE_FILE)
    (head_tensors, about), (backbone_tensors, _) = read_weights(head_file), read_weights(backbone_file)
    if not about or not (trained := record.model.input):
        raise InputError(f"The weights in {result.folder} were not written by `bench run`. Train again.")
    backbone = stored_component(record, "backbone", loading.plugins)
    if backbone.options.get("pretrained"):
        backbone = replace(backbone, options={**backbone.options, "pretrained": False})  # the stored ones replace them
    shape = InputShape(len(trained.bands), trained.dates, trained.patch, trained.patch)
    names, models = network_names(fold, record.task.inner_folds or 0), []
    for name, target in zip(names, about["targets"][fold * len(names) :], strict=False):
        factory = ModelFactory(backbone, shape, Target(**{**target, "levels": tuple(target["levels"])}))
        encoders = [factory.encoder() for _ in range(record.model.backbones)]
        for index, encoder in enumerate(encoders):
            load_exactly(encoder, part_of(backbone_tensors, f"{name}.encoder{index}"), backbone_file)
        head = factory.head(stored_component(record, "head", loading.plugins), encoders[0].backbone.width)
        load_exactly(head, part_of(head_tensors, name), head_file)
        models.append(Model(encoders, head))
    loading.runtime.choose_threads(models[0].encoders[0])
    with loading.runtime.computing():
        on_device = tuple(model.to(loading.runtime.device) for model in models)
    return Network(on_device, trained.patch, loading.runtime, learnt_north_up=about["format"] > 2)


def stored_component(record: Record, kind: str, plugins: Mapping[str, GivenPlugin]) -> Component:
    """A result never chooses a file to run: the user names it again."""
    stored, (given, paths) = record.settings[kind], plugins.get(kind, GivenPlugin())
    if given is None and ".py:" in stored["spec"]:
        raise InputError(f"This result's {kind} is a plugin. Name its file: --{kind} ./{stored['spec']}")
    found = (find_head if kind == "head" else find_backbone)(given or stored["spec"])
    is_same_code = stored["code"] in (found.describe()["code"], earlier_code_digest(found.factory))
    if found.name != stored["name"] or not is_same_code:
        raise InputError(
            f"The {kind} {found.name} is not the code that this result was trained with. Restore that, or train again."
        )
    found = replace(found, options={**stored["options"], **{key: paths[key] for key in paths.keys() & stored["files"]}})
    for key in stored["files"].keys() | paths.keys():
        if key not in stored["files"]:
            raise InputError(f"--{kind}-option {key} is fixed by the training. Only a file's path can be given again.")
        if found.describe()["files"].get(key) != stored["files"][key]:
            raise InputError(f"The {kind} was trained with another file as {key}. Give it: --{kind}-option {key}=PATH")
    return found
