"""The plain quantile forest that ours must match, in scikit-learn alone, on all labels outside each test fold.

`python -m tests.benchmarks.plain_forest TASK` prints its WIS over three folds.
"""

import sys

import numpy as np
from scipy.ndimage import uniform_filter
from scipy.sparse import csr_array
from sklearn.ensemble import ExtraTreesRegressor

from canopy_bench.tasks import Role, load_task

SITES = ("british-columbia", "finland", "neon", "nicaragua")


def plain_features(task):
    windows, parts = [3, 7, 15], []
    while windows[-1] * task.patches.scenes[0].grid.ground_pixel_m < 12:
        windows.append(2 * windows[-1] + 1)
    for number, labels in task.labels.frame().groupby("scene"):
        scene, at = task.patches.scenes[number], (labels["row"].to_numpy(), labels["col"].to_numpy())
        image, columns = scene.read(scene.grid.whole), []
        for band in image.reshape(-1, *image.shape[-2:]).astype(np.float64):
            known, values = np.isfinite(band) * 1.0, np.nan_to_num(band)
            columns.append(band[at])
            for window in windows:
                count, total, squares = (
                    uniform_filter(x, window, mode="constant")[at] for x in (known, values, values**2)
                )
                count = np.where(count > 1e-9, count, np.nan)
                columns += [total / count, np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))]
        parts.append(np.array(columns, np.float32).T)
    return np.concatenate(parts)


def plain_quantiles(features, labels, new, levels):
    fill = np.nan_to_num(np.nanmean(features, axis=0))
    features, new = (np.where(np.isnan(values), fill, values) for values in (features, new))
    if features.shape[1] > 256:
        rough = ExtraTreesRegressor(15, min_samples_leaf=20, max_features=128, random_state=0).fit(features, labels)
        kept = np.argsort(-rough.feature_importances_)[:256]
        features, new = features[:, kept], new[:, kept]
    tried = min(80, features.shape[1])
    forest = ExtraTreesRegressor(100, min_samples_leaf=5, max_features=tried, random_state=0).fit(features, labels)
    starts = np.cumsum([0, *(tree.tree_.node_count for tree in forest)])

    def in_leaf(rows):
        leaves = (forest.apply(rows) + starts[:-1]).ravel()
        return csr_array((np.ones(len(leaves)), (np.arange(len(rows)).repeat(100), leaves)), (len(rows), starts[-1]))

    order = np.argsort(labels)
    members = in_leaf(features[order])
    shares, quantiles = (members / np.maximum(members.sum(axis=0), 1) / 100).T.tocsr(), []
    for rows in np.array_split(new, len(new) // 2000 + 1):
        weights = (in_leaf(rows) @ shares).sorted_indices()
        # Each row's weights sum to 1, so the running sum passes n + level at the quantile of row n.
        places = np.cumsum(weights.data).searchsorted(np.arange(len(rows))[:, None] + levels)
        quantiles.append(labels[order][weights.indices[places]])
    return np.concatenate(quantiles)


def plain_forest_wis(task):
    features, labels = plain_features(task), task.labels.frame()["label"].to_numpy()
    levels, errors = np.array(task.scheme.levels), []
    for fold in task.folds:
        test = task.sample(fold, Role.TEST).index.to_numpy()
        train = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(len(labels)), test))[:20_000]
        errors.append(labels[test, None] - plain_quantiles(features[train], labels[train], features[test], levels))
    error = np.concatenate(errors)
    return 2 * np.maximum(levels * error, (levels - 1) * error).mean()


if __name__ == "__main__":
    print(plain_forest_wis(load_task(sys.argv[1], 3)))
