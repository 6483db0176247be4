"""`bench run`."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from canopy_bench.cli.common import default_out, given, print_json, print_results, prints_as_messages
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.storage import write_whole
from canopy_bench.report.leaderboard import Publishing, write_leaderboard
from canopy_bench.results.folder import REPORT_FOLDER
from canopy_bench.results.provenance import command_line
from canopy_bench.scoring.outputs import Output
from canopy_bench.tasks import Task, load_task
from canopy_bench.tasks.settings import MAX_FOLDS, MAX_SEED, TrainingSettings, require_between
from canopy_evaluators.bootstrap import check_resamples


def execute(arguments: Namespace) -> int:
    require_between("--seed", arguments.seed, 0, MAX_SEED)
    require_between("--folds", 2 if arguments.folds is None else arguments.folds, 2, MAX_FOLDS)
    require_between("--workers", arguments.workers or 0, 0, 256)
    check_resamples(arguments.resamples)
    overrides = given(arguments, TrainingSettings)
    TrainingSettings(**overrides)  # Refuses a bad one before the task is read.
    if arguments.dry_run:
        return _dry_run(load_task(arguments.task, arguments.folds), arguments)

    from canopy_bench.cli.model_options import ALL, chosen_backbone, chosen_heads, report_failures
    from canopy_bench.methods.neural.runtime import Runtime
    from canopy_bench.methods.neural.weights import GivenBackbone
    from canopy_bench.workflows.run import Run

    runtime = Runtime.choose(arguments.device, arguments.precision, arguments.compile, arguments.workers)
    specs = arguments.head or ["quantile"]
    with prints_as_messages():
        heads, broken = chosen_heads(specs, arguments.head_option)
        backbone = chosen_backbone(arguments)
        weights = arguments.backbone_weights and GivenBackbone.read(arguments.backbone_weights)
        task = load_task(arguments.task, arguments.folds)
        out = _out(task, arguments)
        run = Run(
            task,
            heads,
            backbone,
            replace(task.training, **overrides),
            runtime,
            Output(out, arguments.overwrite, command_line(arguments.argv)),
            arguments.resamples,
            train=arguments.train,
            shift=arguments.shift,
            seed=arguments.seed,
            given=weights,
            skip_unfit=ALL in specs,
            failures=broken,
        )
        with runtime.active():
            variants = run.check()
            log.info(
                f"Task {task.name}: {len(task.labels):,} labels on {len(task.patches.corners):,} patches. "
                f"Running on {runtime.device} in {runtime.precision}."
            )
            results = run.execute(variants)
    if results:
        print_results(results, arguments.json)
        write_leaderboard(results, out / REPORT_FOLDER, Publishing())
        log.info(f"\nResults are in {out}, with figures in {out / REPORT_FOLDER / 'README.md'}.")
    return report_failures(run.failures)


def _out(task: Task, arguments: Namespace) -> Path:
    return Path(arguments.out or default_out(task.name, arguments.seed))


def _dry_run(task: Task, arguments: Namespace) -> int:
    from canopy_bench.report.dry_run import as_text, describe_task, split_picture
    from canopy_bench.report.figures.style import is_our_picture

    picture, about = _out(task, arguments) / "split.png", describe_task(task)
    if picture.exists() and not arguments.overwrite and not is_our_picture(picture):
        raise InputError(f"{picture} exists and was not drawn here. Choose another --out, or pass --overwrite.")
    write_whole(picture, split_picture(task))
    if arguments.json:
        print_json(about)
    else:
        print(as_text(about))
    log.info(f"\nThe split is drawn in {picture}.")
    return 0
