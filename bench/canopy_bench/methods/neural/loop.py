"""The training loop. Any number of models share each pass over the data, each in its own order."""

import math
import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
import torch

from canopy_bench.core.cache import Cache
from canopy_bench.core.digests import derived_seed
from canopy_bench.core.progress import bar, log
from canopy_bench.methods.neural.batches import ShuffleBuffer, crops_a_step
from canopy_bench.methods.neural.examples import PatchLabels, sparse_labels
from canopy_bench.methods.neural.loader import SplitLoader
from canopy_bench.methods.neural.schedule import Schedule
from canopy_bench.methods.neural.train_state import TrainState
from canopy_heads import sparse_loss

CHECKPOINT_S = 2.0
_CHECKPOINT_OVERHEAD = 0.05
_BUFFER_BYTES = 2**29
_BUFFER_GROUPS = 8
_CROPPED_BUFFER_GROUPS = 64


def groups_an_epoch(loader: SplitLoader) -> int:
    return math.ceil(loader.examples.groups / loader.runtime.size)


def fit(
    title: str,
    states: Sequence[TrainState],
    train: SplitLoader,
    validation: SplitLoader,
    schedule: Schedule,
    cache: Cache,
) -> None:
    """Train each model to its best validation loss, from its checkpoint if it has one.

    Every random draw follows from a seed and the step's number. So a model's weights depend neither on
    the others nor on an interruption. One that fails keeps its `error`, and the others go on.
    """
    runtime, steps = train.runtime, groups_an_epoch(train) * schedule.repeats
    for state in states:
        if stored := runtime.share(partial(cache.get, state.key)):
            state.resume(stored)
    start = min((state.progress.steps for state in states if state.active), default=None)
    if start is None:
        log.info(f"{title}: taken from the cache.")
    else:
        log.info(f"{title}: {'resuming' if start else 'training'}, up to {schedule.epochs} epochs of {steps} steps.")
        with bar(title, total=schedule.epochs * steps) as shown:
            for step in _train(states, train, validation, schedule, _Saver(cache), start):
                shown.update(step - shown.n)
    for state in states:
        if state.error is None:
            state.finish()


class _Saver:
    """Writes checkpoints as often as costs a twentieth of the time, and at once for a finished model."""

    def __init__(self, cache: Cache) -> None:
        self.cache, self.due = cache, time.monotonic() + CHECKPOINT_S

    def __call__(self, states: Sequence[TrainState]) -> None:
        began = time.monotonic()
        for state in states:
            if state.runtime.leads and not state.error and (began >= self.due or state.progress.finished):
                self.cache.put(state.key, state.checkpoint())
        if began >= self.due:
            self.due = began + max(CHECKPOINT_S, (time.monotonic() - began) / _CHECKPOINT_OVERHEAD)


def _train(
    states: Sequence[TrainState],
    train: SplitLoader,
    validation: SplitLoader,
    schedule: Schedule,
    save: _Saver,
    step: int,
) -> Iterator[int]:
    steps = groups_an_epoch(train) * schedule.repeats
    while any(state.active for state in states):
        epoch, done = divmod(step, steps)
        for buffer, groups in _buffers(train, schedule, epoch, done // schedule.repeats):
            batches = groups * schedule.repeats
            due = [state for state in states if state.active and state.progress.steps == step]
            for state in due:
                with state.guarded():
                    _learn(state, buffer, batches, schedule, train)
            step += batches
            if step % steps == 0 and due:
                _validate(due, validation, schedule)
            save(due)
            yield step


def _buffers(loader: SplitLoader, schedule: Schedule, epoch: int, skip: int) -> Iterator[tuple[ShuffleBuffer, int]]:
    """An epoch's examples, a few groups at a time, with that number of groups."""
    shard, examples, seed = loader.own_groups, loader.examples, derived_seed(schedule.seed, epoch)
    # A process with a shorter shard must still take every step: it repeats a group, without its labels.
    plan = [(shard[index], True) for index in np.random.RandomState(seed).permutation(len(shard))]
    plan = (plan + [(0, False)] * (groups_an_epoch(loader) - len(shard)))[skip:]
    layout = examples.task.layout
    depth = loader.frozen.encoder.backbone.width if loader.frozen else len(layout.bands) * layout.dates
    group_bytes = 4 * depth * examples.patches.side**2 * len(examples.group(0))
    size = min(max(_BUFFER_BYTES // group_bytes, 2), _CROPPED_BUFFER_GROUPS if schedule.crop else _BUFFER_GROUPS)
    loaded = zip(plan, loader.inputs([number for number, _ in plan]), strict=True)
    # Every buffer takes the memory of the one before, or two would be held while the next is read.
    pixels = torch.empty(0)
    for start in range(0, len(plan), size):
        labels: list[PatchLabels] = []
        for (number, labelled), batch in islice(loaded, size):
            batch = batch.movedim(1, -1)
            if not len(pixels):
                pixels = batch.new_empty(min(size, len(plan)) * len(examples.group(0)), *batch.shape[1:])
            pixels[len(labels) : len(labels) + len(batch)] = batch
            labels += [own if labelled else own.none() for own in examples.labels_of_group(number)]
        yield ShuffleBuffer(pixels[: len(labels)], labels, loader.runtime), min(size, len(plan) - start)


def _learn(state: TrainState, buffer: ShuffleBuffer, batches: int, schedule: Schedule, loader: SplitLoader) -> None:
    seed = derived_seed(state.seed, state.progress.steps, state.runtime.rank)
    random = np.random.RandomState(seed)
    torch.manual_seed(seed)
    state.model.train()
    steps = groups_an_epoch(loader) * schedule.repeats
    for chosen in np.array_split(random.permutation(len(buffer)), batches):
        if schedule.crop:
            crops = buffer.random_crops(schedule.crop, crops_a_step(schedule.crop, loader.examples.batch_size), random)
        else:
            crops = buffer.whole_patches(chosen)
        count = len(crops.patch)
        # Only images are turned: the features of a turned image are not its turned features.
        symmetries = random.randint(8, size=count) if state.model.encoders else np.zeros(count, int)
        inputs, labels, label_sd = buffer.batch(crops, symmetries)
        state.learn(inputs, labels, schedule.rate(state.progress.steps, steps), label_sd)


@torch.no_grad()
def _validate(states: Sequence[TrainState], loader: SplitLoader, schedule: Schedule) -> None:
    runtime, examples = loader.runtime, loader.examples
    totals = torch.zeros(len(states), dtype=torch.float64, device=runtime.device)
    for number, inputs in zip(loader.own_groups, loader.inputs(loader.own_groups), strict=True):
        labels, label_sd = sparse_labels(examples.labels_of_group(number), runtime)
        for index, state in enumerate(states):
            if state.active:
                with state.guarded():
                    with runtime.autocast():
                        parameters = state.average(inputs)
                    loss = sparse_loss(state.average.head.loss, parameters, labels, state.radius, label_sd)
                    totals[index] += loss * len(labels.height)
    count = examples.task.count(examples.fold, examples.role)
    for state, total in zip(states, runtime.add_up(totals).tolist(), strict=True):
        if state.active:
            with state.guarded():
                state.end_epoch(total / count, schedule.epochs, schedule.patience)
