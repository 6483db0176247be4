"""The built-in tasks that are simulated."""

from canopy_bench.tasks import change, demo, simulator
from canopy_bench.tasks.block_outlines import block_outlines
from canopy_bench.tasks.in_memory import patched
from canopy_bench.tasks.settings import SplitSettings, TrainingSettings
from canopy_bench.tasks.split import split_blocks
from canopy_bench.tasks.task import Task
from canopy_evaluators.scheme import Scheme


def demo_task(folds: int | None = None, side: int = demo.SIDE) -> Task:
    return _simulated(demo.DemoScene.simulate(side), demo.SCHEME, demo.SPLIT, folds)


def change_task(folds: int | None = None, side: int = change.SIDE) -> Task:
    return _simulated(change.ChangeScene.simulate(side), change.SCHEME, change.SPLIT, folds)


def _simulated(
    scene: demo.DemoScene | change.ChangeScene, scheme: Scheme, split: SplitSettings, folds: int | None
) -> Task:
    assert split.patch
    assert split.block
    placed = scene.labels()
    patches, labels = patched([scene], placed, split.patch)
    top, left = (placed[axis] // split.block * split.block for axis in ("row", "col"))
    squares = {"top": top, "left": left, "bottom": top + split.block, "right": left + split.block}
    placed = placed.assign(anchor=0, down=placed["row"], across=placed["col"], **squares)
    return Task(
        name=scene.name,
        scheme=scheme,
        split=split,
        training=TrainingSettings(),
        patches=patches,
        labels=labels,
        outlines=block_outlines([placed], [scene]),
        folds=split_blocks(labels.index.blocks, split, folds),
        block_m=split.block * simulator.PIXEL_M,
        simulation=scene.simulation(),
    )
