import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from sklearn import metrics

from reports.schema import TASK_SCORES
from reports.statistics.task import score_values, summarise_task, task_interval, task_matrices

CLASSES = np.array(["a", "b", "c"])


def predict(generator, patients, skill=1.5):
    """Two similar images a patient, of uneven classes."""
    labels = generator.choice(3, patients, p=[0.5, 0.3, 0.2]).repeat(2)
    noise = generator.normal(size=(patients, 3)).repeat(2, axis=0) + 0.3 * generator.normal(
        size=(len(labels), 3)
    )
    return labels, (skill * np.eye(3)[labels] + noise).round(1)


def oracle(labels, outputs):
    said = outputs.argmax(1)
    return [
        metrics.accuracy_score(labels, said),
        metrics.balanced_accuracy_score(labels, said),
        metrics.f1_score(labels, said, average="macro"),
        np.mean([stats.mannwhitneyu(*(outputs[(labels == c) == side, c] for side in (1, 0))).statistic
                 / (labels == c).sum() / (labels != c).sum() for c in range(3)]),
    ]  # fmt: skip


def frames(labels, outputs, model="plain"):
    names = {
        "model": model,
        "replicate": "",
        "image": np.arange(len(labels)),
        "group": np.arange(len(labels)) // 2,
    }
    predictions = pd.DataFrame(names | {"label": CLASSES[labels], "predicted": CLASSES[outputs.argmax(1)]})
    predictions = predictions.astype(str).join(pd.DataFrame(outputs, columns=[f"p_{c}" for c in CLASSES]))
    task = pd.DataFrame([oracle(labels, outputs)], columns=TASK_SCORES).assign(
        dataset="d", model=model, replicate="", images=1
    )
    return predictions.assign(correct=labels == outputs.argmax(1)), task


@pytest.fixture
def run(make_run):
    cells = {(model, "gradient", "focus"): 0.5 for model in ("plain", "bcos")}
    return make_run(cells, dataset={"classes": list(CLASSES)})


def test_task_intervals_cover_the_truth(run):
    generator, covered = np.random.default_rng(0), []
    truth = oracle(*predict(generator, 100_000))
    for _ in range(300):
        predictions, task = frames(*predict(generator, 60))
        found = summarise_task(list(task_matrices(predictions, task, run.study)), task)
        covered.append((found["low"] <= truth) & (truth <= found["high"]))
    assert np.mean(covered, axis=0) == approx(0.95, abs=0.035)
    assert 0.93 <= np.mean(covered) <= 0.97


def test_multilabel_scores_are_those_of_scikit_learn(run):
    generator = np.random.default_rng(1)
    labels = generator.random((80, 3)) < 0.4
    outputs = labels + generator.normal(0, 0.5, labels.shape)
    predictions = frames(np.arange(80) % 3, outputs)[0].assign(
        label=["|".join(CLASSES[row]) for row in labels],
        predicted=["|".join(CLASSES[row > 0.5]) for row in outputs],
    )
    said = outputs > 0.5
    scores = metrics.accuracy_score(labels, said), (labels == said).mean()
    scores += metrics.f1_score(labels, said, average="macro"), metrics.roc_auc_score(labels, outputs)
    task = pd.DataFrame([scores], columns=TASK_SCORES).assign(model="plain", replicate="")
    study = run.study.model_copy(
        update={"dataset": run.study.dataset.model_copy(update={"multilabel": True})}
    )
    assert [matrix.values.mean() for matrix in task_matrices(predictions, task, study)] == approx(scores)


def test_a_score_that_the_predictions_do_not_give_has_no_interval(run, amend):
    predictions, task = frames(*predict(np.random.default_rng(2), 30))
    summary = amend(run, predictions=predictions, task=task.assign(f1=0.1)).task_summary
    assert summary["low"].isna().tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("skill", "verdict"), [(0.2, "Here B-cos costs"), (1.49, "cannot tell the two apart")]
)
def test_the_findings_say_what_accuracy_bcos_costs(run, amend, markdown, skill, verdict):
    skills = {"plain": 1.5, "bcos": skill}
    parts = [frames(*predict(np.random.default_rng(3), 100, s), model) for model, s in skills.items()]
    predictions, task = map(pd.concat, zip(*parts, strict=True))
    assert verdict in markdown(amend(run, predictions=predictions, task=task))


@pytest.mark.parametrize("skill", [0, 1.5])
def test_the_findings_warn_of_a_model_that_guesses(run, amend, markdown, skill):
    predictions, task = frames(*predict(np.random.default_rng(3), 100, skill))
    text = markdown(amend(run, predictions=predictions, task=task))
    assert ("better than chance: plain" in text) == (skill == 0)


def test_a_regressions_scores_are_scikit_learns_and_the_influences_on_r_are_its_jackknife():
    stream = np.random.default_rng(0)
    labels = 3000 + 400 * stream.normal(size=25)
    predicted = labels + 50 + 300 * stream.normal(size=25)
    scores = score_values(labels, predicted)
    expected = {
        "mae": metrics.mean_absolute_error(labels, predicted),
        "rmse": metrics.root_mean_squared_error(labels, predicted),
        "correlation": np.corrcoef(labels, predicted)[0, 1],
    }
    assert {name: score.value for name, score in scores.items()} == pytest.approx(expected)
    assert {name: score.per_image.mean() for name, score in scores.items()} == pytest.approx(expected)
    without = [np.corrcoef(np.delete(labels, i), np.delete(predicted, i))[0, 1] for i in range(25)]
    assert scores["correlation"].per_image.std(ddof=1) / 5 == pytest.approx(np.sqrt(24 * np.var(without)))


def test_one_answer_for_all_images_has_no_correlation_and_a_perfect_one_no_error():
    labels = np.arange(8.0)
    assert np.isnan(score_values(labels, np.full(8, 0.1))["correlation"].value)
    for name, score in score_values(labels, labels).items():
        interval = task_interval(name, score.per_image[None, None], np.arange(8))
        assert np.ravel(interval) == pytest.approx([float(name == "correlation")] * 3)


@pytest.mark.parametrize("images_a_patient", [1, 3])
def test_the_intervals_of_error_correlation_and_dice_hold_their_level(images_a_patient):
    stream, groups = np.random.default_rng(1), np.arange(30).repeat(images_a_patient)
    labels, errors = stream.normal(size=(2, 1000, 30))[..., groups]
    scores = [score_values(*pair) for pair in zip(labels, labels + errors / 2, strict=True)]
    values = {name: np.stack([own[name].per_image for own in scores]) for name in scores[0]}
    values["dice"] = stream.beta(8, 2, (1000, 30))[:, groups]
    truths = {"mae": (2 * np.pi) ** -0.5, "rmse": 0.5, "correlation": 1.25**-0.5, "dice": 0.8}
    for name, truth in truths.items():
        _, low, high = task_interval(name, values[name][:, None], groups)
        assert 0.93 <= np.mean((low < truth) & (truth < high)) <= 0.98, name
