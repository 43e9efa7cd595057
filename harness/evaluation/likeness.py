"""Group patches by how they look. Neither the model nor the patches' flips have a say."""

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist

QUANTILES = (0.02, 0.1, 0.5, 0.9, 0.98)
MOST_CLUSTERS = 4
FEWEST_PATCHES = 6


def appearance(patch: NDArray) -> NDArray:
    """How brightness, colour and detail are spread in a patch, (*size, C) in [0, 1], wherever they lie."""
    brightness = patch.mean(-1)
    colours = np.moveaxis(patch, -1, 0) - brightness
    fine, coarse = (gaussian_filter(brightness, sigma) for sigma in (1, 3))
    planes = [brightness, *colours, brightness - fine, fine - coarse]
    return np.concatenate([np.quantile(plane, QUANTILES) for plane in planes])


def clusters_by_likeness(appearances: NDArray) -> NDArray:
    """Each patch's cluster by Ward's method, from 1 for the largest. A few odd ones join the nearest."""
    if len(appearances) < 2 * FEWEST_PATCHES:
        return np.ones(len(appearances), int)
    points = (appearances - appearances.mean(0)) / appearances.std(0).clip(min=1 / 255)
    cuts = cut_tree(linkage(points, "ward")).T[::-1]
    large = [np.flatnonzero(np.bincount(cut) >= FEWEST_PATCHES) for cut in cuts]
    level = np.argmax([min(len(clusters), MOST_CLUSTERS) for clusters in large])
    centres = [points[cuts[level] == cluster].mean(0) for cluster in large[level]]
    is_kept = cuts[level][:, None] == large[level]
    clusters = np.where(is_kept.any(1), is_kept.argmax(1), cdist(points, centres).argmin(1))
    return np.argsort(np.argsort(-np.bincount(clusters), kind="stable"))[clusters] + 1
