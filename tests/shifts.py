"""Simulated imagery and labels, in place or shifted, and what the search for misregistration makes of them."""

import numpy as np

from canopy_bench.tasks.misregistration import Distances, find_offset
from tests.evaluators.stand_fields import smooth

SIDE, PATCH, BLOCK = 192, 64, 16
KINDS = ("plain", "weak", "smooth", "few labels", "shadowed", "unrelated")


def shade(height, random):
    """Gives how much of each pixel of 2 to 10 m lies in the shadow of others, with the sun 20 to 60 degrees high."""
    drop = random.choice([2, 5, 10]) * np.tan(np.radians(random.uniform(20, 60)))
    east = random.uniform(-1, 1)
    rays = [
        np.roll(height, (-step, round(east * step)), (0, 1)) - drop * step * np.hypot(1, east) for step in range(1, 17)
    ]
    return np.clip((np.max(rays, axis=0) - height) / 3, 0, 1)


def search(kind, seed, shifted):
    """Gives the true offset, of 3 to 12 pixels if `shifted`, and that which is found."""
    random = np.random.default_rng([seed, KINDS.index(kind), shifted])
    grain = random.uniform(6, 20) if kind == "smooth" else random.uniform(1, 5)
    seen = smooth(random, SIDE, grain) + random.uniform(0, 1) * smooth(random, SIDE, 20)
    unseen = random.uniform(1.5, 3) if kind == "weak" else random.uniform(0.2, 1)
    height = seen + unseen * (smooth(random, SIDE, grain) + random.normal(size=seen.shape)) / 2**0.5
    height = np.clip(14 + 7 * height, 0, None)
    seen = smooth(random, SIDE, random.uniform(1, 20)) if kind == "unrelated" else seen
    noise = random.uniform(0.05, 0.7) * random.normal(size=(SIDE, SIDE, 3))
    bands = seen[..., None] * random.uniform(0.3, 1, 3) + noise
    if kind == "shadowed":
        # Taller stands are darker or brighter, and a shadow takes most of the light.
        bands = (6 + random.choice([-1, 1]) * bands) * (1 - random.uniform(0.3, 0.8) * shade(height, random))[..., None]
        bands = (bands - bands.mean()) / bands.std()
    angle, length = random.uniform(0, 2 * np.pi), random.uniform(3, 12) * shifted
    offset = np.round([length * np.sin(angle), length * np.cos(angle)]).astype(int)
    bands = np.roll(bands, offset, (0, 1)).astype(np.float32)
    trains = (random.random((SIDE // BLOCK,) * 2) < 0.7).repeat(BLOCK, 0).repeat(BLOCK, 1)
    count = random.integers(100, 300) if kind == "few labels" else random.integers(500, 2500)
    count = int(100 * 25 ** random.random()) if kind == "unrelated" else count
    row, col = np.divmod(random.choice(np.flatnonzero(trains), count, replace=False), SIDE)
    across = SIDE // PATCH
    patches = bands.reshape(across, PATCH, across, PATCH, 3).swapaxes(1, 2).reshape(-1, PATCH, PATCH, 3)
    places = row // PATCH * across + col // PATCH, row % PATCH, col % PATCH
    found = find_offset(patches, *places, height[row, col], np.column_stack([col, row]), Distances(2, 6, 16))
    return offset, found.offset


def counted(kind, seeds, shifted):
    """Gives the shares of trials with an alarm, and with one whose offset is right to a pixel."""
    trials = [search(kind, seed, shifted) for seed in seeds]
    right = [bool(found) and np.abs(found - true).max() <= 1 for true, found in trials]
    return np.mean([bool(found) for _, found in trials]), np.mean(right)
