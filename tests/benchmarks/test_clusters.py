"""How often the check for clusters is right on Finland's chips, and what clusters do to intervals at Bonanza Creek."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import t

from canopy_bench.tasks import load_task
from canopy_bench.tasks.preparing.map_sample import clustered_in_scenes
from canopy_bench.tasks.settings import SplitSettings
from canopy_bench.tasks.splitting.blocks import BlockFinder
from canopy_bench.tasks.splitting.clusters import Clusters, clustered_in_hull
from canopy_bench.tasks.splitting.table_blocks import TableBlocks
from tests.evaluators import designs

TRIALS = 100


def test_when_finland_is_labelled_by_each_design_then_the_check_is_right(real_data):
    task = load_task("finland", 3)
    catalogue, everywhere = task.patches.scenes.catalogue, task.labels.frame(["scene", "row", "col"])
    random, right = np.random.default_rng(0), {}
    for name, design in (designs.SPREAD | designs.CLUSTERED).items():
        # That design is of whole blocks only where they are the task's. The others get the default side.
        split, verdicts = SplitSettings(block=designs.BLOCK if name == "whole blocks" else None), []
        for _ in range(1 if name == "all labels" else TRIALS):
            labels = everywhere[design(random, (3, 256, 256))[*everywhere[["scene", "row", "col"]].to_numpy().T]]
            finder = BlockFinder(catalogue.grids, catalogue.same_chip, [labels].copy)
            verdicts.append(clustered_in_scenes(catalogue, finder, finder.squares(split), [labels], len(labels)))
        right[name] = float(np.mean(np.equal(verdicts, name in designs.CLUSTERED)))
    print(right)
    assert min(right.values()) >= 0.95


@pytest.mark.parametrize(("tile_m", "count"), [(1000, 12), (250, 40)])
def test_when_tiles_of_bonanza_creek_are_labelled_then_an_interval_holds_or_they_are_called_clustered(
    tile_m, count, real_data
):
    """The interval is the jackknife's, of the mean absolute residual of a line, against that of the whole survey."""
    survey = pd.read_parquet(real_data / "bonanza-creek" / "heights.parquet")[::4]
    line = np.polyfit(survey["tree_cover"], survey["height"], 1)
    errors = (survey["height"] - np.polyval(line, survey["tree_cover"])).abs()
    tile = survey.groupby([survey["x"] // tile_m, survey["y"] // tile_m]).ngroup()
    random, trials = np.random.default_rng(0), []
    for _ in range(TRIALS):
        part = survey[tile.isin(random.choice(tile.max() + 1, count, replace=False))]
        squares = TableBlocks.of_metres(part[["x", "y"]].to_numpy().T, None).numbers
        labels = pd.DataFrame(
            {"east_m": part["x"], "north_m": part["y"], "block": squares, "error": errors[part.index]}
        )
        clustered = clustered_in_hull(labels)
        clusters = Clusters.found(clustered, SplitSettings(), [labels])
        sums = clusters.merged(labels).groupby("block")["error"].agg(["sum", "size"])
        left_out = (sums["sum"].sum() - sums["sum"]) / (sums["size"].sum() - sums["size"])
        margin = t.ppf(0.975, len(sums) - 1) * np.sqrt((len(sums) - 1) * left_out.var(ddof=0))
        trials.append((clustered, clusters.are_blocks, abs(labels["error"].mean() - errors.mean()) < margin))
    clustered, are_blocks, holds = np.transpose(trials)
    print(f"clustered {clustered.mean():.2f}, as blocks {are_blocks.mean():.2f}, holds {holds.mean():.2f}")
    assert np.mean(holds | (clustered & ~are_blocks)) >= 0.9
