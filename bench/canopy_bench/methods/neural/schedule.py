"""How long each stage trains, on what, and at which rate, where the user does not say."""

import math
from dataclasses import dataclass
from typing import Literal

from canopy_bench.backbones import Backbone
from canopy_bench.tasks import Task
from canopy_bench.tasks.settings import TrainingSettings

Stage = Literal["backbone", "heads", "full"]

WARM_UP_SHARE = 0.1
HEAD_LEARNING_RATE = 3e-3
_PIXELWISE_HEAD_LEARNING_RATE = 2e-2
_BACKBONE_STEPS = 900
_HEAD_STEPS = 700
_EPOCH_RANGE = (5, 100)
# The steps that a backbone of nearby pixels takes before it only memorises grow with the root of its labels.
_STEPS_A_ROOT_LABEL = 7
_LOCAL_STEPS = (240, 1200)
_CROPPED_HEAD_STEPS = 200
_CROPPED_STEPS_AN_EPOCH = 40
_PIXELS_A_PATCH, _LABELS_A_PATCH = 1024, 128
"""What each of `batch_size` stands for, in crops and in single labels."""


@dataclass(frozen=True)
class Schedule:
    epochs: int
    patience: int
    learning_rate: float
    seed: int
    groups: int
    """Of patches, in one process's epoch."""
    repeats: int = 1
    """Steps for each group in an epoch."""
    crop: int | None = None
    """The side of the crops to train on; None for whole patches, and 1 for single labels."""
    draws: int = 0
    """The crops, or the single labels, of a batch."""
    turned: bool = False
    """Whether images are flipped and rotated at random."""

    @property
    def steps_an_epoch(self) -> int:
        return self.groups * self.repeats

    def rate(self, step: int) -> float:
        """The learning rate warms up linearly, and then decays linearly."""
        total = self.epochs * self.steps_an_epoch
        warm_up = max(round(WARM_UP_SHARE * total), 1)
        return self.learning_rate * min((step + 1) / warm_up, (total - step) / max(total - warm_up, 1))


def schedule_of(
    stage: Stage, backbone: Backbone, task: Task, settings: TrainingSettings, *, labels: int, groups: int, seed: int
) -> Schedule:
    """`labels` is the number of training labels, and `groups` that of one process's groups of patches."""
    crop, draws = None, 0
    # The shift loss needs a track's labels together, so a task with tracks trains on whole patches.
    if backbone.crop and not task.tracks:
        crop = 1 if stage == "heads" else min(backbone.crop, task.patches.side)
        draws = settings.batch_size * (_LABELS_A_PATCH if crop == 1 else max(_PIXELS_A_PATCH // crop**2, 2))
    if stage != "backbone":
        steps = _CROPPED_HEAD_STEPS if crop else _HEAD_STEPS
    elif backbone.crop:
        steps = _within(round(_STEPS_A_ROOT_LABEL * math.sqrt(labels)), _LOCAL_STEPS)
        if crop and crop > 1:
            # Crops come from many places at once, so each step teaches more.
            steps = backbone.steps_factor * steps // 2
        elif task.is_table:  # Few predictors are soon learnt, however many rows there are.
            steps = min(steps, round(_LOCAL_STEPS[0] * math.sqrt(len(task.layout.bands))))
    else:
        steps = _BACKBONE_STEPS
    repeats = math.ceil(_CROPPED_STEPS_AN_EPOCH / groups) if crop else 1
    given = settings.epochs if stage == "backbone" else settings.head_epochs
    epochs = given or _within(math.ceil(steps / groups / repeats), _EPOCH_RANGE)
    head_rate = _PIXELWISE_HEAD_LEARNING_RATE if backbone.crop else HEAD_LEARNING_RATE
    rate = settings.learning_rate or (head_rate if stage == "heads" else backbone.learning_rate)
    # Frozen features are not turned: those of a turned image are not its turned features.
    turned = stage != "heads" and backbone.turned
    return Schedule(epochs, settings.patience or max(epochs // 2, 3), rate, seed, groups, repeats, crop, draws, turned)


def _within(value: int, limits: tuple[int, int]) -> int:
    return min(max(value, limits[0]), limits[1])
