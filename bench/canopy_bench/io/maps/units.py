"""Comparing a map with its labels, tile by tile and whole, to see another unit."""

import numpy as np

from canopy_bench.io.maps.mosaic import central_column
from canopy_bench.io.maps.published import PublishedMap
from canopy_bench.io.maps.sampling import MapSample
from canopy_bench.io.values import Target


def refuse_other_units(published: PublishedMap, sample: MapSample, labels: np.ndarray, target: Target) -> None:
    rules, centre = published.rules(target), central_column(list(sample.columns))
    for column in dict.fromkeys([centre, *sample.columns]):
        band = column if any(column in tile.bands for tile, _ in sample.sources) else "prediction"
        tiles = [(tile, at) for tile, at in sample.sources if band in tile.bands]
        wholes = [(tile, np.arange(len(labels))) for tile, _ in tiles[:1]]
        for tile, at in [(tile, at) for tile, at in tiles if len(at) >= 30] + wholes:
            source, values, scale = f"{tile.path}: {column}", sample.columns[column][at], tile.tags[band].scale
            if column == "sd":
                rules.judge_sd(source, labels[at], sample.columns[centre][at], values, scale)
            else:
                rules.judge(source, labels[at], values, scale, is_centre=column == centre)
