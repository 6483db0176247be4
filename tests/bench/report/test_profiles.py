import json
from pathlib import Path

import pandas as pd
import pytest

from canopy_bench.report.leaderboard import Publishing, stale_files, write_leaderboard
from canopy_bench.results.record import Cost, Hardware, Measured, ModelInfo
from tests.bench.report.made import Site

PROFILE = ("profile", "--head", "point", "--shape", "3x2x16x16", "--seconds", 0, "--device", "cpu", "--out", "cost")


def invented(head, train, shape=(16, 12, 256, 256)):
    cost = Cost(params=85_065_931, macs=424 * 10**9, inference_ms=7.0, training_vram_mib=1234.5, input_shape=shape)
    model = ModelInfo(base=head, head=head, train=train, backbone="unet3d")
    hardware = Hardware(cpu="A CPU", gpu="A GPU", precision="float32", tf32=False)
    return Measured(name=f"{head}+{train}", model=model, cost=cost, versions={}, hardware=hardware)


def test_when_a_profile_is_stored_then_a_leaderboard_shows_and_checks_it(bench):
    printed = bench(*PROFILE, "--json").records
    assert bench(*PROFILE).refused("holds a profile", "--overwrite")
    assert bench("leaderboard", "cost").status == 0
    table = pd.read_csv("leaderboard/profiles/1/tables/table-5.csv").set_index("Result")
    wanted = {name: record["cost"]["training_ms"] for name, record in printed.items()}
    assert table["Training step (ms)"].to_dict() == pytest.approx(wanted, rel=1e-6)
    assert "bench profile --head point" in Path("leaderboard/README.md").read_text()
    assert [bench("leaderboard", "--check", *given).status for given in ((), ("cost",))] == [0, 0]
    for folder, given in (("cost", ("cost",)), ("leaderboard/records/profiles/1", ())):
        path = Path(folder, "profile.json")
        records = json.loads(path.read_text())
        records[0]["cost"]["inference_ms"] += 1
        path.write_text(json.dumps(records))
        assert bench("leaderboard", "--check", *given).status == 1


@pytest.mark.parametrize(
    ("text", "words"), [("[", "damaged"), ("[]", "damaged"), ("{}", "damaged"), ('[{"format": 99}]', "Upgrade")]
)
def test_when_a_profile_is_damaged_or_newer_then_it_is_refused(bench, text, words):
    Path("profile.json").write_text(text)
    assert bench("leaderboard", ".").refused("profile.json", words)


def test_when_unet3d_was_profiled_on_the_papers_patch_then_it_stands_beside_the_quoted_row(bench, quick):
    profiles = [[invented("quantile", "full"), invented("gaussian", "full")], [invented("point", "head", (3, 1, 8, 8))]]
    results, board = [Site(0).result("forest")], Path("leaderboard")
    write_leaderboard(results, board, Publishing(paper=True), profiles)
    table = pd.read_csv(board / "profiles/tables/beside-the-paper.csv")
    assert table[["Model", "Source", "VRAM, training (MiB)", "Inference (ms)"]].to_numpy().tolist() == [
        ["Quantile, full", "A GPU, float32", 1234.5, 7.0],
        ["Quantile, full", "The paper (quoted)", 3810, 2.79],
    ]
    assert "(profiles/README.md)" in (board / "README.md").read_text()
    assert "TF32 is off" in (board / "profiles/README.md").read_text()
    assert stale_files(board, results, profiles) == []
    write_leaderboard(results, board, Publishing())
    assert not (board / "profiles").exists()
