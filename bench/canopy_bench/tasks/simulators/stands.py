"""The random fields and forest stands that both simulators are drawn from."""

import numpy as np
from numpy.random import RandomState
from scipy.spatial import KDTree


def smooth_field(random: RandomState, side: int, scale: int) -> np.ndarray:
    """Draws a field of about unit SD that varies over `scale` pixels."""
    knots = random.standard_normal((side // scale + 2,) * 2)
    offset = np.arange(side)[:, None] / scale - np.arange(len(knots))
    weights = np.exp(-(offset**2), where=np.abs(offset) < 4, out=np.zeros_like(offset))
    weights = (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)
    return np.asarray(weights @ knots.astype(np.float32) @ weights.T)


def stand_numbers(random: RandomState, side: int, stand_pixels: int) -> tuple[np.ndarray, int]:
    """Gives each pixel its stand: the nearest of some random centres, with wavy borders."""
    count = max(side**2 // stand_pixels**2, 2)
    pixels = np.indices((side, side)) + 2.5 * np.stack([smooth_field(random, side, 14) for _ in range(2)])
    nearest = KDTree(random.uniform(0, side, (count, 2))).query(pixels.reshape(2, -1).T, workers=-1)[1]
    return nearest.reshape(side, side), count
