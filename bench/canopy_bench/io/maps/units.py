"""What a map's values alone do not show, such as low trees in decimetres, or cover in percent."""

from statistics import median_low

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.maps.mosaic import central_column
from canopy_bench.io.maps.published import MAP_SETTINGS, PublishedMap
from canopy_bench.io.maps.sampling import MapSample
from canopy_bench.io.maps.tile import MapTile
from canopy_bench.io.values import SD_SETTINGS, Settings, Target, UnitComparison
from canopy_bench.io.values.comparison import ENOUGH_LABELS, TIMID

# A model may fail on the bare ground of one tile. Only one that follows the labels there shows a unit.
_FOLLOWS_CLOSELY = 0.7


def refuse_other_units(published: PublishedMap, sample: MapSample, labels: np.ndarray, target: Target) -> None:
    centre = central_column(list(sample.columns))

    def compared(points: np.ndarray | slice, column: str = centre) -> UnitComparison:
        comparison, sd = UnitComparison(target), sample.columns.get("sd")
        comparison.add(labels[points], sample.columns[column][points], None if sd is None else sd[points])
        return comparison

    whole, scale = compared(slice(None)), published.encoding.scale
    if not whole.count:
        return
    parts = [(tile, compared(points)) for tile, points in sample.sources]
    heights = [(tile, part) for tile, part in parts if list(tile.bands) != ["sd"]]
    telling = [(tile, part) for tile, part in heights if part.count >= ENOUGH_LABELS]
    if any(part.error < part.label_size / 2 for _, part in telling):
        for tile, part in telling:
            if (factor := part.factor(_FOLLOWS_CLOSELY)) and scale != _declared(tile):
                raise _unlike_the_others(tile, f"is about {factor:.3g} times the labels", _declared(tile), MAP_SETTINGS)
    first = heights[0][0]
    whole.judge(str(first.path), published.encoding, MAP_SETTINGS, _declared(first))
    for column in sorted(sample.columns.keys() - {centre, "sd"}):
        bound = compared(slice(None), column)
        bound.judge_bound(f"{first.path}: {column}", published.encoding, MAP_SETTINGS, first.scales[column][0])

    sds = [(tile, part) for tile, part in parts if "sd" in tile.bands]
    if not sds:
        return
    given, usual = published.sd_encoding.scale, median_low(part.spread for _, part in sds)
    for tile, part in sds:
        spread, declared = part.spread, tile.scales["sd"][0]
        if given != declared and spread > max(TIMID * usual, part.widest_spread, whole.widest_spread):
            raise _unlike_the_others(tile, f"has an SD of about {spread:.3g}", declared, SD_SETTINGS)
    first = sds[0][0]
    whole.judge_spread(str(first.path), given, scale, first.scales["sd"][0])


def _declared(tile: MapTile) -> float:
    return tile.scales[central_column(list(tile.bands))][0]


def _unlike_the_others(tile: MapTile, finding: str, declared: float, settings: Settings) -> InputError:
    return InputError(
        f"{tile.path} {finding}, unlike other tiles, so it seems to be in another unit. Convert it, or declare each "
        "file's own scale, as `gdal_edit -scale` does, and give none here. If all are right as stored, give "
        f"{settings.spell('scale', declared)}."
    )
