"""The quantile forest as a user would write it, with quantile-forest: the baseline that ours must match."""

import numpy as np
from quantile_forest import ExtraTreesQuantileRegressor
from scipy.ndimage import uniform_filter

from canopy_bench.io.imagery.scene import Window
from canopy_bench.tasks import Role

# Windows in pixels, and whether they give an SD as well as a mean. NEON's span 1 to 15 m.
RECIPES = {
    "british-columbia": ((3, 7, 15), True),
    "finland": ((3, 7), False),
    "neon": ((11, 31, 71, 151), True),
    "nicaragua": ((3, 7, 15), True),
}


def plain_features(task):
    windows, with_sd = RECIPES[task.name]
    parts = []
    for number, labels in task.labels.frame().groupby("scene"):
        scene = task.patches.scenes[number]
        image = scene.read(Window(0, 0, scene.grid.height, scene.grid.width))
        columns = []
        for band in image.reshape(-1, *image.shape[-2:]).astype(np.float64):
            known, values, at = np.isfinite(band) * 1.0, np.nan_to_num(band), (labels["row"], labels["col"])
            columns.append(band[at])
            for window in windows:
                count, total, squares = (
                    uniform_filter(x, window, mode="constant")[at] for x in (known, values, values**2)
                )
                count = np.where(count > 1e-9, count, np.nan)
                columns.append(total / count)
                if with_sd:
                    columns.append(np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0)))
        parts.append(np.array(columns, np.float32).T)
    features = np.concatenate(parts)
    return np.where(np.isnan(features), np.nan_to_num(np.nanmean(features, axis=0)), features)


def plain_forest_wis(task):
    features, labels, levels = (
        plain_features(task),
        task.labels.frame()["label"].to_numpy(),
        np.array(task.scheme.levels),
    )
    errors = []
    for fold in task.folds:
        train, test = (
            np.random.default_rng(0).permutation(task.sample(fold, Role.TRAIN).index)[:20_000],
            task.sample(fold, Role.TEST).index,
        )
        forest = ExtraTreesQuantileRegressor(100, min_samples_leaf=5, max_samples_leaf=None, n_jobs=-1, random_state=0)
        forest.fit(features[train], labels[train])
        errors.append(labels[test, None] - forest.predict(features[test], list(levels), weighted_leaves=True))
    error = np.concatenate(errors)
    return 2 * np.maximum(levels * error, (levels - 1) * error).mean()
