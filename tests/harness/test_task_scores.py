import math

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics

from harness.stages.prediction import task_scores
from model_zoo import Card
from model_zoo.training.loop import macro_f1

CLASSES, ONE_HOT = ("a", "b", "c"), np.eye(3, dtype=bool)


def card(multilabel):
    link = "sigmoid" if multilabel else "softmax"
    return Card(variant="ordinary", mean=(0,), std=(1,), link=link, classes=CLASSES, multilabel=multilabel)


@given(st.integers(0, 1000))
def test_task_scores_are_scikit_learns(seed):
    random = np.random.default_rng(seed)
    logits, truth = torch.tensor(random.normal(size=(30, 3))), np.r_[0:3, random.integers(3, size=27)]
    guess = logits.argmax(1)
    assert task_scores(card(False), logits, ONE_HOT[truth]) == approx(
        {
            "accuracy": metrics.accuracy_score(truth, guess),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, guess),
            "f1": metrics.f1_score(truth, guess, average="macro"),
            "auc": metrics.roc_auc_score(truth, logits.softmax(1), multi_class="ovr"),
        }
    )
    findings = np.r_[ONE_HOT, random.random((27, 3)) < 0.4]
    assert task_scores(card(True), logits, findings) == approx(
        {
            "accuracy": metrics.accuracy_score(findings, logits > 0),
            "balanced_accuracy": 1 - metrics.hamming_loss(findings, logits > 0),
            "f1": metrics.f1_score(findings, logits > 0, average="macro"),
            "auc": metrics.roc_auc_score(findings, logits),
        }
    )


def test_the_auc_of_a_single_class_is_empty():
    assert math.isnan(task_scores(card(False), torch.randn(4, 3), ONE_HOT[[1, 1, 1, 1]])["auc"])


@given(st.integers(0, 1000), st.integers(1, 6))
def test_training_selects_epochs_by_the_f1_that_reports_give(seed, images):
    random = np.random.default_rng(seed)
    logits, findings = torch.tensor(random.normal(-1, size=(images, 3))), random.random((images, 3)) < 0.3
    reported = task_scores(card(True), logits, findings)["f1"]
    assert macro_f1(findings, (logits > 0).numpy()) == np.nan_to_num(reported)
