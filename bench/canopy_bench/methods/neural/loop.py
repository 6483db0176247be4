"""The training loop. Any number of models share each pass over the data, each in its own order."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
import torch

from canopy_bench.core.cache import Cache
from canopy_bench.core.digests import derived_seed
from canopy_bench.core.progress import bar, log
from canopy_bench.methods.neural.batches import Batch, ShuffleBuffer, batch_of_patches
from canopy_bench.methods.neural.examples import PatchLabels
from canopy_bench.methods.neural.loader import SplitLoader
from canopy_bench.methods.neural.schedule import Schedule
from canopy_bench.methods.neural.train_state import Losses, TrainState, batch_loss

CHECKPOINT_S = 2.0
_CHECKPOINT_OVERHEAD = 0.05
_BUFFER_BYTES = 2**29
_BUFFER_GROUPS = 8
_CROPPED_BUFFER_GROUPS = 64
_VALIDATION_BATCHES = 12


def fit(
    title: str,
    states: Sequence[TrainState],
    train: SplitLoader,
    validation: SplitLoader,
    schedule: Schedule,
    cache: Cache,
) -> None:
    """Trains each model to its best validation loss, from its checkpoint if it has one.

    Every random draw follows from a seed and the step's number. So a model's weights depend neither on
    the others nor on an interruption. One that fails keeps its `error`, and the others go on.
    """
    for state in states:
        if stored := train.runtime.share(partial(cache.get, state.key)):
            state.resume(stored)
    if any(state.active for state in states):
        _train(title, states, train, validation, schedule, _Saver(cache))
    else:
        log.info(f"{title}: taken from the cache.")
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
            if state.runtime.leads and not state.error and (began >= self.due or state.finished):
                self.cache.put(state.key, state.checkpoint())
        if began >= self.due:
            self.due = began + max(CHECKPOINT_S, (time.monotonic() - began) / _CHECKPOINT_OVERHEAD)


def _train(
    title: str,
    states: Sequence[TrainState],
    train: SplitLoader,
    validation: SplitLoader,
    schedule: Schedule,
    save: _Saver,
) -> None:
    step, steps = min(state.steps for state in states if state.active), schedule.steps_an_epoch
    log.info(f"{title}: {'resuming' if step else 'training'}, up to {schedule.epochs} epochs of {steps} steps.")
    with bar(title, total=schedule.epochs * steps) as shown:
        # A split that fits in one buffer is read once.
        held = list(_buffers(train, schedule)) if schedule.groups <= _buffer_groups(train, schedule) else None
        validation_batches = _validation_batches(states, validation, schedule)
        while any(state.active for state in states):
            epoch, done = divmod(step, steps)
            for buffer, batches in held or _buffers(train, schedule, epoch, done // schedule.repeats):
                due = [state for state in states if state.active and state.steps == step]
                for state in due:
                    with state.guarded():
                        _learn(state, buffer, batches, schedule)
                step += batches
                if step % steps == 0 and due:
                    _validate(due, validation_batches(), schedule)
                save(due)
                shown.update(step - shown.n)


def _buffer_groups(loader: SplitLoader, schedule: Schedule) -> int:
    group_bytes = loader.patch_bytes * len(loader.examples.group(0))
    return min(max(_BUFFER_BYTES // group_bytes, 2), _CROPPED_BUFFER_GROUPS if schedule.crop else _BUFFER_GROUPS)


def _buffers(
    loader: SplitLoader, schedule: Schedule, epoch: int = 0, skip: int = 0
) -> Iterator[tuple[ShuffleBuffer, int]]:
    """Yields an epoch's examples a few groups at a time, with the number of steps to take on them."""
    shard, examples, seed = loader.own_groups, loader.examples, derived_seed(schedule.seed, epoch)
    # A process with a shorter shard must still take every step: it repeats a group, without its labels.
    plan = [(shard[index], True) for index in np.random.RandomState(seed).permutation(len(shard))]
    plan = (plan + [(0, False)] * (loader.groups_an_epoch - len(shard)))[skip:]
    size = _buffer_groups(loader, schedule)
    loaded = zip(plan, loader.read([number for number, _ in plan]), strict=True)
    # Every buffer takes the memory of the one before, or two would be held while the next is read.
    pixels = torch.empty(0)
    for start in range(0, len(plan), size):
        labels: list[PatchLabels] = []
        for (_, labelled), (batch, of_patches) in islice(loaded, size):
            batch = batch.movedim((-2, -1), (1, 2))
            if not len(pixels):
                pixels = batch.new_empty(min(size, len(plan)) * len(examples.group(0)), *batch.shape[1:])
            pixels[len(labels) : len(labels) + len(batch)] = batch
            labels += [own if labelled else own.take(slice(0)) for own in of_patches]
        yield (
            ShuffleBuffer(pixels[: len(labels)], labels, loader.runtime),
            min(size, len(plan) - start) * schedule.repeats,
        )


def _learn(state: TrainState, buffer: ShuffleBuffer, batches: int, schedule: Schedule) -> None:
    seed = derived_seed(state.seed, state.steps, state.runtime.rank)
    random = np.random.RandomState(seed)
    torch.manual_seed(seed)
    state.model.train()
    if not schedule.crop:
        drawn = random.permutation(len(buffer))
    elif buffer.label_count:
        drawn = np.resize(random.permutation(buffer.label_count), batches * schedule.draws)
    else:
        drawn = np.zeros(0, int)
    for chosen in np.array_split(drawn, batches):
        if schedule.crop == 1:
            batch = buffer.windows(chosen, _window_side([state]))
        else:
            crops = buffer.crops_around(chosen, schedule.crop, random) if schedule.crop else buffer.whole(chosen)
            batch = buffer.batch(crops, random.randint(8, size=len(crops.patch)) if schedule.turned else None)
        state.learn(batch, schedule.rate(state.steps))


def _window_side(states: Sequence[TrainState]) -> int:
    """Our heads look one pixel around. A plugin may have two 3 x 3 layers."""
    if states[0].model.head.target.isolated:
        return 1
    return 5 if any(state.is_plugin for state in states) else 3


def _validation_batches(
    states: Sequence[TrainState], loader: SplitLoader, schedule: Schedule
) -> Callable[[], Iterable[Batch]]:
    """Whole patches are read anew for each epoch. Of crops or single labels, one sample is drawn and kept."""
    if not schedule.crop:
        return lambda: (batch_of_patches(*read, loader.runtime) for read in loader.read(loader.own_groups))
    examples, random = loader.examples, np.random.RandomState(schedule.seed)
    size, sample = schedule.draws, list[Batch]()
    share = min(_VALIDATION_BATCHES * size / examples.task.count(examples.fold, examples.role), 1)
    for buffer, _ in _buffers(loader, schedule):
        drawn = random.permutation(buffer.label_count)[: math.ceil(share * buffer.label_count)]
        if schedule.crop == 1:
            sample.append(buffer.windows(drawn, _window_side(states)))
            continue
        for start in range(0, len(drawn), size):
            sample.append(buffer.batch(buffer.crops_around(drawn[start : start + size], schedule.crop, random)))
    return lambda: sample


@torch.no_grad()
def _validate(states: Sequence[TrainState], batches: Iterable[Batch], schedule: Schedule) -> None:
    runtime = states[0].runtime
    totals = torch.zeros(len(states), 3, dtype=torch.float64, device=runtime.device)
    for batch in batches:
        count = len(batch.labels.height)
        for state, total in zip(states, totals, strict=True):
            if state.active:
                with state.guarded():
                    total[0] += batch_loss(state.average, state.average.head, batch, state.radius, runtime) * count
                    total[1] += count
    totals[:, 2] = torch.stack([state.summed_loss for state in states]) / (schedule.steps_an_epoch * runtime.size)
    for state, (total, count, training_loss) in zip(states, runtime.add_up(totals).tolist(), strict=True):
        if state.active:
            with state.guarded():
                state.end_epoch(Losses(training_loss, total / count), schedule.epochs, schedule.patience)
