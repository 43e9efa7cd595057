"""Randomisation, agreement, costs and retraining, in whole runs."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.stats import spearmanr

import harness
from model_zoo import randomising
from model_zoo.training.loop import Training
from tests.conftest import TINY_NETWORK

FLAT_WHEN_RANDOMISED = """
    import torch
    from adapters import register

    @register("flat")
    def flat(probe, *, after: int):
        '''The edges, until this many blocks are no longer the trained ones.'''
        tensors = [next(probe.model.layer(block).parameters()) for block in probe.layers.blocks]
        trained = flat.__dict__.setdefault("trained", [tensor.clone() for tensor in tensors])
        drawn = sum(not a.equal(b) for a, b in zip(tensors, trained))
        return probe.explain("edges") * (drawn < after)
"""


def table(run, name):
    return pd.read_csv(run.folder / f"{name}.csv")


def test_randomisation_builds_each_model_once_and_scores_its_curve(finished, monkeypatch):
    built, forgetful = [], randomising._forgetful
    monkeypatch.setattr(randomising, "_forgetful", lambda *given: built.append(1) or forgetful(*given))
    run = finished.run({"metrics": ["randomisation"]}, batch_size=2)
    curves = table(run, "curves").query("curve == 'spearman' and x > 0")
    summed = curves["value"].abs().groupby([curves["explainer"], curves["image"]]).sum() / 2
    scores = run.scores.set_index(["explainer", "image"])["value"]
    assert scores["gradient"].to_dict() == approx(summed["gradient"].to_dict())
    assert scores["edges"].tolist() == approx([3] * 3, abs=1e-5)
    assert len(built) == 2
    (picture,) = (run.folder / "maps/cascades/cnn/randomisation/gradient").iterdir()
    assert np.load(picture).shape == (4, 32, 32)


def test_all_metrics_of_the_cascade_share_its_maps(finished, passes):
    metrics = [{"randomisation": {"repeats": 1}}, "mprt", "efficient_mprt"]
    run = finished.run({"metrics": metrics, "explainers": ["gradient"], "controls": False})
    assert set(run.scores["status"]) == {"ok"}
    assert passes["gradient"] == 3 * 3


def test_signed_maps_pass_where_their_magnitudes_do_not(finished):
    metrics = [{maps: {"method": "randomisation", "maps": maps}} for maps in ("signed", "absolute")]
    summary = finished.run({"metrics": metrics, "explainers": ["input_x_gradient"]}).summary
    value = summary.query("explainer == 'input_x_gradient'").set_index("metric")["value"]
    assert value["signed"] < value["absolute"]


def test_a_map_that_turns_constant_is_counted_and_is_no_pass(finished):
    explainers = [{f"after_{n}": {"method": "flat", "after": n}} for n in (1, 2)]
    plugin = finished.write("flat.py", FLAT_WHEN_RANDOMISED)
    run = finished.run({"plugins": [plugin], "explainers": explainers, "metrics": ["randomisation"]})
    scores = run.scores.set_index("explainer")
    assert set(scores["status"]["after_1"]) == {"constant_when_randomised"}
    assert scores["value"]["after_2"].tolist() == approx(scores["value"]["edges"].tolist())
    assert set(run.left_out.query("explainer == 'after_2'")["left_out"]) == {4}


def test_agreement_gives_each_pair_once(finished, passes):
    run = finished.run({"metrics": [{"agreement": {"top": 10}}]})
    pairs = table(run, "pairs")
    assert (len(pairs), set(pairs["similarity"])) == (15 * 3 * 2, {"spearman", "top10"})
    for row in pairs.query("similarity == 'spearman'").itertuples():
        maps = [
            np.load(run.folder / f"maps/cnn/{e}/{row.image}.npy") for e in (row.explainer_a, row.explainer_b)
        ]
        assert row.value == approx(spearmanr(*map(np.ravel, maps)).statistic)
    assert run.scores.empty
    assert not passes


def test_a_shared_step_is_charged_in_full_to_each_explainer(finished, monkeypatch):
    source = """
        import adapters.provenance
        from adapters import register

        @register("slow")
        def slow(probe):
            adapters.provenance.time.skip(60 * len(probe))
            return probe.images

        register("borrowing")(lambda probe: probe.explain("slow") + probe.explain("slow"))
    """
    now = [0.0]
    monkeypatch.setattr("time.skip", lambda seconds: now.append(now[-1] + seconds), raising=False)
    monkeypatch.setattr("adapters.probe.finished_at", lambda _: now[-1])
    guided = {"guided_gradcam": {"guide": "slow"}}
    settings = {"plugins": [finished.write("slow.py", source)], "metrics": ["sparseness"], "controls": False}
    run = finished.run(settings | {"explainers": [guided, "slow", "borrowing", "xgradcam"]})
    costs = table(run, "costs").set_index("explainer")["seconds"].to_dict()
    assert costs == {"guided_gradcam": 60, "slow": 60, "borrowing": 60, "xgradcam": 0}


def test_retraining_without_the_lesion_learns_less_than_without_random_pixels(finished, monkeypatch):
    oracle = """
        from adapters import register

        @register("lesion")
        def lesion(probe):
            '''Whatever is not skin, widened to cover the pattern's gaps.'''
            from torch.nn.functional import avg_pool2d
            skin = probe.images.flatten(2).median(2).values[..., None, None]
            return avg_pool2d((probe.images - skin).abs(), 5, 1, 2)
    """
    settings = {
        "plugins": [finished.write("lesion.py", oracle)],
        "explainers": ["lesion"],
        "metrics": [{"roar": {"percents": [40], "explainers": ["lesion", "random"]}}],
    }
    assert "Retrain cnn: 2 times" in str(harness.plan(finished.suite, set=settings, out=finished.out))
    value = finished.run(settings).scores.set_index("explainer")["value"]
    assert value["random"] == 0
    assert value["lesion"] > 0.3
    monkeypatch.delattr(Training, "run_epoch")
    assert finished.run(settings).scores["value"].tolist() == value.tolist()


def test_retraining_needs_a_model_that_trains(project):
    with pytest.raises(harness.Refusal, match="does not train"):
        project.run({"models.cnn.init": False, "metrics": ["roar"]})


def test_going_on_from_screening_computes_only_the_other_samples(finished, passes):
    metrics = [{"selectivity": {"patch_size": 2}}, {"max_sensitivity": {"samples": 14}}, "road"]
    settings = {"metrics": metrics, "explainers": ["gradient"], "controls": False}
    screened = finished.run(settings | {"precision": "screening"}).scores
    first = dict(passes)
    assert (first["forward"] < 3 * (100 + 1 + 2 * 10), first["gradient"]) == (True, 3 * 10)
    continued = finished.run(settings).scores
    assert passes == {"forward": 3 * (256 + 2 + 2 * 19), "gradient": 3 * 14}
    direct = finished.run(settings, out=finished.folder / "direct").scores
    assert continued["value"].tolist() == approx(direct["value"].tolist(), rel=1e-4)
    for metric, gap in (("selectivity", 0.01), ("road", 1e-4)):
        assert screened.query(f"metric == {metric!r}")["value"].tolist() == approx(
            direct.query(f"metric == {metric!r}")["value"].tolist(), abs=gap
        )


def test_a_network_that_keeps_an_activation_is_randomised(project):
    keeping = "def keeping():\n    net = tiny()\n    net[1].register_forward_hook(keep)\n    return net\n"
    project.write(
        "tiny.py", f"{TINY_NETWORK}\ndef keep(module, _, output):\n    module.kept = output\n{keeping}"
    )
    settings = {"models.cnn.arch": f"{project.folder}/tiny.py:keeping", "metrics": ["randomisation", "mprt"]}
    assert set(project.run(settings).scores.query("explainer == 'gradient'")["status"]) == {"ok"}


def test_a_plugins_curve_and_value_may_be_tensors(finished):
    source = """
        from harness.metrics import Curve, Score, register_metric

        @register_metric("rows", family="Mine", better="higher", axes=("Row", "Sum"))
        def rows(case):
            return Score(case.map.sum(), curves=[Curve("map", range(32), case.map.sum(1).numpy())])
    """
    run = finished.run({"plugins": [finished.write("rows.py", source)], "metrics": ["rows"]})
    assert run.curves["value"].sum() == approx(run.scores["value"].sum(), rel=1e-4)
