"""These rules say what a leaderboard holds once results are added to it, or removed by name."""

from collections.abc import Collection, Sequence

from canopy_bench.core.errors import InputError, did_you_mean
from canopy_bench.core.text import first_few, printable
from canopy_bench.report.board import PROFILES, Board
from canopy_bench.report.entries import scores_of
from canopy_bench.results import Result
from canopy_bench.results.profiles import Profile, profile_bytes
from canopy_bench.results.record import CONFORMAL


def without(board: Board, names: Collection[str]) -> tuple[dict[str, list[Result]], list[Profile]]:
    """Give the results by page, and the profiles, that remain. A name is PAGE, PAGE/RESULT or profiles/NUMBER."""
    numbered = {f"{PROFILES}/{number}": profile for number, profile in enumerate(board.profiles, 1)}
    entries = {f"{page.folder}/{e.name}": (page.folder, e) for page in board.pages for e in page.section.entries}
    folders = [*(page.folder for page in board.pages), *numbered]
    if unknown := [name for name in names if name not in (*folders, *entries)]:
        hint = printable(did_you_mean(unknown[0], [*folders, *entries]))
        raise InputError(
            f"The leaderboard holds no '{printable(unknown[0])}'.{hint} --remove takes PAGE or PAGE/RESULT, and its "
            f"pages are: {first_few(folders, 20) or 'none'}."
        )
    results: dict[str, list[Result]] = {}
    for name, (folder, entry) in entries.items():
        if folder not in names and name not in names:
            results.setdefault(folder, []).extend(entry.seeds)
    return results, [profile for name, profile in numbered.items() if name not in names]


def with_results(page: str, held: Sequence[Result], new: Sequence[Result], *, overwrite: bool) -> list[Result]:
    """Join results of one task. A new one replaces the held one of its name and seed if equal, or if asked to."""
    given = {_name_and_seed(result): result for result in new}
    kept, outdated = [], set()
    for old in held:
        again = given.get(_name_and_seed(old))
        # A baseline, or a leaderboard's own record, has no figures, and holds no more than what is here.
        if again is None or (is_same(old, again) and not again.figures):
            kept.append(old)
            new = [result for result in new if result is not again]
        elif not is_same(old, again):
            if not overwrite:
                seed = "" if old.record.seed is None else f" of seed {old.record.seed}"
                raise InputError(
                    f"The leaderboard holds another '{printable(old.name)}'{seed} on the page {page}. "
                    "Pass --overwrite to replace it, or give the new result another name or seed."
                )
            outdated.add(_name_and_seed(old, CONFORMAL))
    for old in kept:
        if any(result.name == old.name and result.model_settings != old.model_settings for result in new):
            raise _left_behind(page, old, "was made with other settings than the new seed")
        if old.record.model.conformal and _name_and_seed(old) in outdated:
            raise _left_behind(page, old, "is the recalibration of a result that would be replaced")
    return [*new, *kept]


def refuse_to_lose_repeats(page: str, held: Sequence[Result], joined: Sequence[Result]) -> None:
    """Results with different gaps are scored again, and only a first repeat has the predictions for that."""
    if len({result.record.labels.gaps for result in joined}) > 1 and any(old.record.repeats > 1 for old in held):
        raise InputError(
            f"The new results have other gaps than the page {page}, so all its results would be scored on the labels "
            "that every one covers, from their first repeat alone. Pass --overwrite for that, or choose another --out."
        )


def with_profiles(held: Sequence[Profile], new: Sequence[Profile], *, overwrite: bool) -> list[Profile]:
    """Add profiles. With `overwrite`, each replaces those of the same models, input and hardware."""
    measured_again = [_what_was_measured(profile) for profile in new] if overwrite else []
    kept = [profile for profile in held if _what_was_measured(profile) not in measured_again]
    return list({profile_bytes(profile): profile for profile in [*kept, *new]}.values())


def is_same(old: Result, new: Result) -> bool:
    """Tell whether two records are of one result. Its timings may have been taken again."""
    # Metrics on the labels that several results share change as others come and go.
    was_scored_again = old.record.labels.covered or new.record.labels.covered
    same_scores = bool(was_scored_again) or scores_of(old) == scores_of(new)
    same_machine = old.record.seed is None or old.record.hardware == new.record.hardware
    return (
        _name_and_seed(old) == _name_and_seed(new)
        and old.model_settings == new.model_settings
        and same_scores
        and same_machine
    )


def _name_and_seed(result: Result, suffix: str = "") -> tuple[str, int]:
    return result.name + suffix, result.record.seed or 0


def _what_was_measured(profile: Profile) -> list[object]:
    return [(record.name, record.settings, record.cost.input_shape, record.hardware) for record in profile]


def _left_behind(page: str, old: Result, fault: str) -> InputError:
    name = printable(old.name)
    return InputError(f"The leaderboard's '{name}' {fault}. Give it anew too, or pass --remove '{page}/{name}'.")
