"""Maps whose errors have a known law, the labels that sample them, and how often intervals hold on them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.ndimage import distance_transform_edt, find_objects, gaussian_filter
from scipy.spatial import KDTree

from canopy_evaluators.stands.blobs import PixelFrame
from canopy_evaluators.stands.residuals import Residuals
from canopy_evaluators.stands.sums import MapWindow, Piece, Pixels, StandSums, WindowLabels
from canopy_evaluators.stands.variables import ErrorModel

FRAME = PixelFrame(5 - 5j, -10j, 10, 100.0)
BLOCK = 16


def smooth(random, side, pixels):
    """Unit variance, and the correlation exp(-(lag / (2 pixels))^2)."""
    return gaussian_filter(random.normal(size=(side, side)), pixels, mode="wrap") * 2 * np.sqrt(np.pi) * pixels


def mosaic(random, side, count):
    """Numbers each pixel by its stand, of which there are about `count`."""
    nearest = KDTree(random.uniform(0, side, (count, 2))).query(np.indices((side, side)).reshape(2, -1).T)[1]
    return np.unique(nearest, return_inverse=True)[1].reshape(side, side)


def tiles(side, pixels):
    rows, cols = np.indices((side, side)) // pixels
    return rows * -(-side // pixels) + cols


def sampled(design, random, shape):
    """Gives which pixels have a label, and each pixel's track."""
    (rows, cols), side = np.indices(shape), shape[0]
    chance, track = random.random(shape), np.full(shape, -1)
    if design == "tracks":
        # Two headings, as of ascending and descending orbits, with a shot on every third pixel.
        for number, start in enumerate(random.integers(-side // 2, side, 40)):
            track[(cols if number % 2 else side - 1 - cols) - rows // 2 == start] = number
        return (track >= 0) & (rows % 3 == 0), track
    if design == "blocks":
        block = rows // BLOCK * side + cols // BLOCK
        return (random.random(block.max() + 1) < 0.25)[block] & (chance < 0.5), track
    if design == "clusters":
        centres = random.uniform(0.1 * side, 0.9 * side, (3, 2))
        near = [np.hypot(rows - row, cols - col) < 0.13 * side for row, col in centres]
        return np.any(near, axis=0) & (chance < 0.3), track
    return (chance < 0.04) & ((cols < side // 2) | (design == "scattered")), track


@dataclass
class Site:
    mean: np.ndarray
    width: np.ndarray
    truth: np.ndarray
    stands: np.ndarray
    residuals: Residuals

    @classmethod
    def simulate(cls, seed, design="scattered", side=192, stands=120, of_stands=0.7, regional=0.2):
        """Errors are of each stand, of its neighbourhood, of the region and of the pixel. Shots add their own noise."""
        random = np.random.default_rng(seed)
        mean = np.clip(18 + 7 * smooth(random, side, 8), 2, None)
        width, number = 2 + 0.2 * mean, mosaic(random, side, stands)
        error = of_stands * random.normal(size=stands)[number] + 0.3 * smooth(random, side, 1.5)
        error += regional * smooth(random, side, 16) + (design != "tracks") * 0.5 * random.normal(size=mean.shape)
        truth = mean + width / 2 * error
        return cls.labelled(mean, width, truth, number, design, random)

    @classmethod
    def labelled(cls, mean, width, truth, stands, design, random):
        has_label, track = sampled(design, random, mean.shape)
        row, col = np.nonzero(has_label & np.isfinite(truth))
        label, track = truth[row, col], track[row, col]
        if design == "tracks":
            label = label + width[row, col] / 2 * (random.normal(size=len(row)) + random.normal(0, 0.3, 40)[track])
        block = np.unique(row // BLOCK * len(mean) + col // BLOCK, return_inverse=True)[1]
        residuals = Residuals(label, mean[row, col], width[row, col], 10.0 * col + 5, -10.0 * row - 5, block, track)
        return cls(mean, width, truth, stands, residuals)

    def without_tracks(self):
        return replace(self, residuals=replace(self.residuals, track=np.full_like(self.residuals.track, -1)))

    def with_track_errors(self, random, sd):
        errors = random.normal(0, sd, 40)[self.residuals.track]
        return replace(self, residuals=replace(self.residuals, label=self.residuals.label + errors))

    def model(self, noisy=None):
        return ErrorModel(self.residuals, 10.0, noisy)

    def window(self):
        rows, cols = (-self.residuals.north // 10).astype(int), (self.residuals.east // 10).astype(int)
        unlabelled = np.ones(self.mean.shape, bool)
        unlabelled[rows, cols] = False
        metres = distance_transform_edt(unlabelled, 10)
        labels = WindowLabels(np.arange(len(rows)), rows, cols, np.ones(len(rows), bool))
        pixels = Pixels(self.mean, self.width)
        return MapWindow(FRAME, pixels, pixels, metres, np.zeros(self.mean.shape, bool), labels)

    def estimated(self, numbers, model=None, threshold=None, level=0.95, window=None):
        """Gives a row for each polygon that `numbers` draws, where -1 is none: its mean, or its share above."""
        boxes = {number: box for number, box in enumerate(find_objects(numbers + 1)) if box}
        window, truths = window or self.window(), []
        sums = StandSums(np.ones(len(boxes), int), model or self.model(), threshold)
        add, truth = sums.window(window), self.truth if threshold is None else self.truth > threshold
        for stand, (number, box) in enumerate(boxes.items()):
            inside = numbers[box] == number
            add(Piece(stand, box[0].start, box[1].start, inside.astype(float)))
            truths.append((truth[box][inside].mean(), window.metres_to_label[box][inside].min()))
        rows = pd.DataFrame(sums.estimates(level)[-1]._asdict())
        rows[["truth", "metres_to_label"]] = truths
        return rows


def judged(rows, level=0.95):
    """Gives the share that has an interval, how often those hold, and their width over that which would just do."""
    given = rows.dropna(subset="low")
    needed = (given["value"] - given["truth"]).abs() / ((given["high"] - given["low"]) / 2 + 1e-9)
    width = 1 / needed.quantile(level) if len(given) else np.nan
    return pd.Series({"given": len(given) / len(rows), "holds": (needed <= 1).mean(), "width": width})


def stand_trials(seeds, design="west", threshold=None, **law):
    """Gives the rows of stands that hold labels, and of those over 200 m from any."""
    sites = (Site.simulate(seed, design, **law) for seed in seeds)
    rows = pd.concat(site.estimated(site.stands, threshold=threshold) for site in sites)
    return {"near": rows[rows["metres_to_label"] == 0], "far": rows[rows["metres_to_label"] > 200]}


def site_trials(seeds, design, threshold=None, **law):
    sites = (Site.simulate(seed, design, **law) for seed in seeds)
    return pd.concat(site.estimated(np.zeros_like(site.stands), threshold=threshold) for site in sites)


def haze_trial(seed, is_tested):
    """Gives the stands of a map that reads 30 m on a twentieth of its pixels, and each stand's share of those."""
    clear = Site.simulate(seed)
    haze, labels = smooth(np.random.default_rng([seed, 1]), len(clear.mean), 2) > 1.65, clear.window().labels
    site = replace(clear, mean=np.where(haze, 30, clear.mean))
    if is_tested:
        site = replace(site, residuals=replace(site.residuals, mean=site.mean[labels.row, labels.col]))
    window = site.window()._replace(
        is_unfamiliar=haze, labels=labels._replace(is_current=labels.is_current & is_tested)
    )
    hazy = np.bincount(site.stands.ravel(), haze.ravel()) / np.bincount(site.stands.ravel())
    return site.estimated(site.stands, window=window).assign(hazy=hazy)
