"""How far a run has come, and how long the rest will take."""

import time
from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean

from canopy_bench.core.progress import log


@dataclass
class Progress:
    left: Counter[str] = field(default_factory=Counter)
    """The folds that each task has still to fit."""
    at_once: int = 1
    _seconds: dict[str, list[float]] = field(default_factory=dict)
    began: float = field(default_factory=time.monotonic)

    def fitted(self, task: str, title: str, seconds: float) -> None:
        self.left[task] -= 1
        self._seconds.setdefault(task, []).append(seconds)
        done, left = sum(map(len, self._seconds.values())), self.left.total()
        if done + left > 1:
            # The first folds end together, so the pace shows only once they all have.
            is_known = left and done >= min(self.at_once, left)
            rest = f", about {in_words(self.seconds_left(time.monotonic() - self.began))} left" if is_known else ""
            log.info(f"{title}: fitted. That is {done} of {done + left} folds{rest}.")

    def seconds_left(self, elapsed: float) -> float:
        """A task that has not begun counts as the mean of the others. The pace so far includes cores and scoring."""
        paces = {task: fmean(seconds) for task, seconds in self._seconds.items()}
        work = sum(count * paces.get(task, fmean(paces.values())) for task, count in self.left.items())
        return work * elapsed / max(sum(map(sum, self._seconds.values())), 1e-9)


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds), 1)} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
