"""An option that was typed is used or refused, never dropped."""

import pytest

import canopy_bench
from canopy_bench.cli.parser import build_parser, commands
from tests.sites import gaussian_table


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("split --out s.csv --task a --task b", "--task"),
        ("run --seed 0 --seed=1", "--seed"),
        ("run --epochs 1 --epochs 2", "--epochs"),
        ("run --shift --no-shift", "--shift"),
        ("run --head-option members=2 --head-option members=3", "--head-option"),
        ("check r --at-most mae=1 --at-most MAE=9", "--at-most"),
        ("score t.csv --map-scale 1 --prediction-scale 0.01", "--map-scale"),
        ("fetch --out o --bbox 1 2 3 4 --bbox 5 6 7 8", "--bbox"),
    ],
)
def test_when_a_later_option_would_undo_an_earlier_one_then_it_is_refused(command, option, capsys):
    with pytest.raises(SystemExit, match="2"):
        build_parser().parse_args(command.split())
    assert f"error: argument {option}" in capsys.readouterr().err


def test_when_repeats_lose_nothing_then_all_are_kept():
    command = "run --seed 3 --seed 3 --head a --head b --head-option x=1 --head-option y=2 --quiet --quiet"
    typed = vars(build_parser().parse_args(command.split()))
    request = commands()[typed.pop("command")](**typed)
    assert (request.seed, request.heads, request.head_options) == (3, ("a", "b"), {"x": "1", "y": "2"})


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("score t.csv", "--no-quality-filter"),
        ("score t.csv", "--min-sensitivity 0"),
        ("score --map m.tif --task demo", "--no-quality-filter"),
        ("score --map m.tif --task demo", "--task-name x"),
        ("score --map m.tif --sd m.tif --task demo", "--levels 0.1,0.9"),
        ("score t.csv --json", "--all-tables"),
        ("score t.csv --task demo", "--by slope"),
        ("labels t.csv", "--keep site"),
        ("profile", "--overwrite"),
    ],
)
def test_when_a_mode_would_ignore_an_option_then_it_is_refused(bench, tmp_path, command, option):
    for name in ("t.csv", "m.tif"):
        (tmp_path / name).touch()
    assert bench(*command.split(), *option.split()).refused(option.split()[0], "Leave it out")


def test_when_a_python_call_is_given_its_commands_options_then_it_takes_them(bench, site, quick, capsys):
    forest = canopy_bench.run(site, "forest", quiet=True)["forest"]
    assert forest.map(site, "map.tif", quiet=True, head_options={})[0].exists()
    canopy_bench.describe_task(site, quiet=True)
    canopy_bench.split(site, quiet=True)
    scored = canopy_bench.score(gaussian_table(), task_name="plots", resamples=200, quiet=True)
    assert scored.record["task"]["name"] == "plots"
    assert (
        scored.metrics["calibration_error"].high
        != canopy_bench.score(gaussian_table(), quiet=True).metrics["calibration_error"].high
    )
    assert capsys.readouterr().err == ""
    with pytest.raises(canopy_bench.InputError, match="no option 'quite'"):
        forest.map(site, "map.tif", quite=True)
