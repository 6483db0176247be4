"""Applying the rule for values to an input of a task, across its dates and scenes."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Literal

import numpy as np

from canopy_bench.io.imagery.fills import drop_known_fills, find_blanks, flag_bands
from canopy_bench.io.imagery.samples import Sample, Sampler
from canopy_bench.io.imagery.spec import RasterSpec
from canopy_bench.io.imagery.units import check_elevations, check_units
from canopy_bench.io.rasters.source import Raster, bands_of

_MOST_SAMPLED_FILES = 1000
_SIDE, _SIDE_AMONG_MANY, _MANY = 40, 20, 100


def vet(
    rasters: Iterable[Raster], role: Literal["leading", "other", "elevation"], sampler: Sampler
) -> tuple[dict[RasterSpec, Raster], list[str]]:
    """Each raster with its fills settled, and notes. Files that are stored alike are judged together."""
    alike: dict[Hashable, dict[RasterSpec, Raster]] = defaultdict(dict)
    for raster in rasters:
        alike[_storage(raster)][raster[0].spec] = raster
    vetted: dict[RasterSpec, Raster] = {}
    notes: list[str] = []
    all_samples: list[Sample] = []
    for group in alike.values():
        files = list(group.values())
        count = min(len(files), _MOST_SAMPLED_FILES)
        side = _SIDE if count <= _MANY else _SIDE_AMONG_MANY
        samples = sampler([files[index * len(files) // count] for index in range(count)], side)
        fills, fill_notes = drop_known_fills(samples)
        flags = flag_bands(samples) if role == "leading" else ()
        measured = [Sample(sample.raster, np.delete(sample.stored, flags, axis=0)) for sample in samples]
        blanks, blank_notes = find_blanks(measured, role == "leading")
        for spec, raster in group.items():
            vetted[spec] = tuple(replace(source, fills=fills, flags=flags, blanks=blanks) for source in raster)
        for sample in samples:
            vetted[sample.source.spec][0].blank(sample.stored)
        notes += fill_notes + blank_notes
        all_samples += samples
    if role == "elevation":
        check_elevations(all_samples)
    else:
        check_units(all_samples, role == "leading")
    return vetted, notes


def _storage(raster: Raster) -> Hashable:
    bands = tuple((band.scale, band.offset, str(band.nodata)) for band in bands_of(raster))
    return raster[0].dtype, len(raster), bands
