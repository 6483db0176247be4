"""A simulated machine whose speed drifts, with a clock that only its work advances."""

import math
import random
from functools import partial


class Machine:
    """Its log speed wanders with an SD of `drift` over about `memory` seconds, and each call has its `jitter`."""

    def __init__(self, seed=0, drift=0.0, jitter=0.0, memory=3.0):
        self.random, self.drift, self.jitter, self.memory = random.Random(seed), drift, jitter, memory
        self.now, self.slowness = 0.0, self.random.gauss(0, drift)

    def perf_counter(self):
        return self.now

    def run(self, seconds):
        taken = seconds * math.exp(self.slowness + self.random.gauss(0, self.jitter))
        kept = math.exp(-taken / self.memory)
        self.slowness = kept * self.slowness + self.random.gauss(0, self.drift * math.sqrt(1 - kept**2))
        self.now += taken

    def call_of(self, seconds):
        return partial(self.run, seconds)
