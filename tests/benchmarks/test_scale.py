from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import rasterio
from rasterio.windows import Window

from canopy_bench.io.maps import tile as map_tile
from canopy_bench.io.maps.published import PublishedMap
from canopy_bench.io.maps.sampling import sample_map
from canopy_bench.io.values import Target
from canopy_bench.results import load_result
from tests.bench.io.raster_fixtures import TEN_METRES, UTM, centres, write_raster
from tests.benchmarks.measuring import BENCH, fastest, whole_process
from tests.sites import gaussian_table, landscape, with_quantiles


def test_help(benchmark, report):
    benchmark.pedantic(whole_process, (*BENCH, "--help"), rounds=10)
    bare, own = fastest(lambda: whole_process("-c", "pass"), 10), benchmark.stats["min"]
    report(bare_s=bare, help_s=own, ratio=own / bare)
    assert own < max(10 * bare, 0.3)


def write_table(path, millions):
    part = with_quantiles(gaussian_table(blocks=2000, per_block=500)).astype(np.float32)
    random = np.random.default_rng(0)
    part = part.assign(
        block=part["block"].astype(int), slope=random.exponential(5, len(part)), border=random.random(len(part)) < 0.05
    )
    table = pa.Table.from_pandas(part.astype({name: float for name in part if name.startswith(("label", "quantile"))}))
    ids = random.permutation(len(table)) * millions  # in no order, so that finding a repeat has no short cut
    with pq.ParquetWriter(path, table.schema.append(pa.field("label_id", pa.int64()))) as writer:
        for number in range(millions):
            writer.write_table(table.append_column("label_id", pa.array(ids + number)))


def test_scoring_a_table(benchmark, report, scratch):
    """Needs 25 GB of disk."""
    write_table("ten.parquet", 10)
    read = fastest(lambda: whole_process("-c", "import pyarrow.parquet as p; p.read_table('ten.parquet')"), 3)
    ten = benchmark.pedantic(whole_process, (*BENCH, "score", "ten.parquet"), rounds=2)
    write_table("hundred.parquet", 100)
    hundred, seconds = whole_process(*BENCH, "score", "hundred.parquet"), benchmark.stats["min"]
    assert load_result(Path("results/scores/hundred")).record.to_json()["labels"]["scored"] == 100_000_000
    report(
        read_s=read,
        score_s=seconds,
        ratio=seconds / read,
        mib=ten.mib,
        tenfold=hundred.seconds / seconds,
        tenfold_mib=hundred.mib,
    )
    assert seconds <= 5 * read
    assert hundred.seconds <= 12 * seconds
    assert max(ten.mib, hundred.mib) < 500


def test_scoring_a_map(benchmark, report, scratch, monkeypatch):
    side, tile, random = 36_000, 512, np.random.default_rng(0)
    strip = random.integers(0, 50, (1, tile, side), np.uint8)
    layout = {"tiled": True, "blockxsize": tile, "blockysize": tile, "compress": "zstd", "zstd_level": 1}
    with rasterio.open("map.tif", "w", "GTiff", side, side, 1, UTM, TEN_METRES, "uint8", 255, **layout) as raster:
        for top in range(0, side, tile):
            raster.write(strip[:, : side - top], window=Window(0, top, side, min(tile, side - top)))
    rows, cols = random.integers(0, side, (2, 1_000_000))
    lon, lat = centres(rows, cols)
    pd.DataFrame({"lon": lon, "lat": lat, "label": strip[0, rows % tile, cols] + 1.0}).to_parquet("shots.parquet")
    spent = benchmark.pedantic(
        whole_process, (*BENCH, "score", "--map", "map.tif", "--labels", "shots.parquet"), rounds=1
    )
    assert load_result(Path("results/scores/map")).metrics["mse"].value == 1

    reads, read = Counter(), map_tile.read_unscaled

    def counted(raster, window, *more, **options):
        top, bottom, left, right = window.row, window.bottom, window.col, window.right
        reads.update(
            (r, c) for r in range(top // tile, -(-bottom // tile)) for c in range(left // tile, -(-right // tile))
        )
        return read(raster, window, *more, **options)

    monkeypatch.setattr(map_tile, "read_unscaled", counted)
    sample_map(PublishedMap([Path("map.tif")]), lon, lat, Target())
    report(seconds=spent.seconds, mib=spent.mib, blocks=len(reads), most_reads_of_a_block=max(reads.values()))
    assert spent.mib < 1536
    assert max(reads.values()) == 1


def write_task(name, across):
    """12 bands over 1,024 rows and `across` times 512 columns, with 16 labels a patch."""
    height, bands = (np.tile(values[..., :512], across) for values in landscape(1024))
    write_raster(Path(f"{name}.tif"), np.tile(bands, (4, 1, 1)), tiled=True)
    rows, cols = (axis.ravel() for axis in np.mgrid[8:1024:16, 8 : 512 * across : 16])
    lon, lat = centres(rows, cols)
    pd.DataFrame({"lon": lon, "lat": lat, "label": height[rows, cols]}).to_parquet(f"{name}.parquet")
    Path(f"{name}.toml").write_text(f'[imagery]\nrasters = ["{name}.tif"]\n[labels]\npath = "{name}.parquet"')


def test_training_and_mapping_ten_times_the_area(benchmark, report, scratch):
    def train_and_map(name):
        trained = whole_process(*BENCH, "run", "--task", f"{name}.toml", "--epochs", 1, "--head-epochs", 2)
        return trained, whole_process(
            *BENCH, "predict", "results/one/quantile", "--task", f"{name}.toml", "--out", f"{name}-map.tif"
        )

    write_task("one", 2)
    write_task("ten", 20)
    (train_one, map_one), (train_ten, map_ten) = (
        train_and_map("one"),
        benchmark.pedantic(train_and_map, ("ten",), rounds=1),
    )
    ratios = {
        "training_memory": train_ten.mib / train_one.mib,
        "map_time": map_ten.seconds / map_one.seconds,
        "map_memory": map_ten.mib / map_one.mib,
    }
    report(**ratios, training_mib=train_ten.mib, map_s=map_ten.seconds, map_mib=map_ten.mib)
    assert ratios["training_memory"] <= 1.5
    assert ratios["map_time"] <= 12
    assert ratios["map_memory"] <= 1.3
