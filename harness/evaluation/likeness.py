"""Group patches by how they look. Neither the model nor the patches' flips have a say."""

import numpy as np
from numpy.typing import NDArray

EXTREMES, TAILS = (0.02, 0.98), (0.02, 0.1, 0.9, 0.98)
"""Quantiles. An artefact is the darkest, brightest or sharpest part of its patch, whatever lies behind it."""
MOST_CLUSTERS = 4
FEWEST_PATCHES = 6


def appearance(patch: NDArray) -> NDArray:
    """The range of brightness, colour and detail in a patch, (*size, C) in [0, 1], wherever they lie."""
    from scipy.ndimage import gaussian_filter

    brightness = patch.mean(-1)
    features = [np.quantile(brightness - gaussian_filter(brightness, sigma), TAILS) for sigma in (0.7, 1.5)]
    for plane in (brightness, *(np.moveaxis(patch, -1, 0) - brightness)):
        fine, coarse = gaussian_filter(plane, 1), gaussian_filter(plane, 3)
        features += [np.quantile(plane, [0.5, *EXTREMES])]
        features += [np.quantile(detail, EXTREMES) for detail in (plane - fine, fine - coarse)]
    return np.concatenate(features)


def clusters_by_likeness(appearances: NDArray) -> NDArray:
    """Each patch's cluster, from 1 for the largest: the cut of Ward's tree with the best silhouette.

    A fixed number of clusters would split one artefact in two, and neither half might pass the test.
    """
    from scipy.cluster.hierarchy import cut_tree, linkage
    from sklearn.metrics import silhouette_score

    points = (appearances - appearances.mean(0)) / appearances.std(0).clip(min=1 / 255)
    by_count: dict[int, NDArray] = {}
    can_split = len(points) >= 2 * FEWEST_PATCHES and np.ptp(points, axis=0).any()
    for cut in cut_tree(linkage(points, "ward")).T[::-1] if can_split else ():
        large = np.flatnonzero(np.bincount(cut) >= FEWEST_PATCHES)
        if 1 < len(large) <= MOST_CLUSTERS and len(large) not in by_count:
            by_count[len(large)] = _without_small_clusters(points, cut, large)
    one = np.zeros(len(points), int)
    clusters = max(by_count.values(), key=lambda cut: silhouette_score(points, cut), default=one)
    return np.argsort(np.argsort(-np.bincount(clusters), kind="stable"))[clusters] + 1


def _without_small_clusters(points: NDArray, cut: NDArray, large: NDArray) -> NDArray:
    """A few odd patches are too few to test, so each joins the nearest of the `large` clusters."""
    centres = np.array([points[cut == cluster].mean(0) for cluster in large])
    nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(1)
    return np.where(np.isin(cut, large), np.searchsorted(large, cut), nearest)
