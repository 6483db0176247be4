"""A task's split as a table, for any model to be trained and tested on."""

import numpy as np
import pandas as pd

from canopy_bench.core.progress import log
from canopy_bench.tasks import Role, Task, load_task
from canopy_bench.tasks.loading import DEFAULT_FOLDS, needs_folds
from canopy_bench.workflows.requests.tasks import SplitRequest
from canopy_evaluators.statistics import LABEL_SD

_COLUMNS = ["label_id", "label", "block", "scene", "row", "col", "lon", "lat"]


def split(request: SplitRequest) -> pd.DataFrame:
    """Returns a row for each label and fold, with its `role` there. `features` adds the forest's, as `feature_...`."""
    loaded = load_task(str(request.task), request.folds)
    # Folds are never the default here: a script that does not expect them would train on its test labels.
    if request.folds is None and needs_folds(loaded):
        log.warning(
            f"This is a single split, but `bench run` takes {DEFAULT_FOLDS} folds on so small a task. To be ranked "
            f"beside its results, give --folds {DEFAULT_FOLDS} here and to `bench score`, and fit a model in each."
        )
    # A label that has no place on Earth, as in the demo, has empty coordinates.
    columns = [*_COLUMNS, *(name for name in (LABEL_SD, "shot_number") if name in loaded.labels)]
    if loaded.is_table and "lon" not in loaded.labels:
        columns += ["east_m", "north_m"]
    labels = loaded.labels.frame(columns).reindex(columns=columns)
    labels["scene"] = np.array([scene.name for scene in loaded.patches.scenes])[labels["scene"]]
    roles = np.array([role.name.lower() for role in Role])
    by_fold, blocks = [], labels["block"].to_numpy()
    for fold in loaded.folds:
        rows = labels.assign(fold=fold.number, role=roles[fold.roles_of(blocks)])
        by_fold.append(rows if fold.inner is None else rows.assign(inner_fold=fold.inner_of(blocks)))
    if request.features:
        found = _features(loaded, labels).add_prefix("feature_")
        by_fold = [rows.join(found) for rows in by_fold]
    rows = pd.concat(by_fold, ignore_index=True)
    return rows.drop(columns=["scene", "row", "col"]) if loaded.is_table else rows


def _features(task: Task, labels: pd.DataFrame) -> pd.DataFrame:
    if task.is_table:
        from canopy_bench.tasks.preparing.table import predictors_at

        return predictors_at(task, labels)
    from canopy_bench.methods.forest.features import label_features

    return label_features(task)
