import gc
import weakref

import numpy as np
import pytest
import quantus
import torch
from captum.attr import IntegratedGradients, LayerGradCam
from PIL import Image
from torch import nn
from torch.nn.functional import interpolate
from torch.testing import assert_close

import harness
from tests.harness.evaluation.conftest import MEAN, STD
from tests.networks import fresh, images, linear, small_cnn


def test_maps_are_captums(network, pictures, normalised, labels):
    model = harness.classifier(network, MEAN, STD)
    integrated = IntegratedGradients(network).attribute(normalised, target=labels, n_steps=8).sum(1).float()
    cam = LayerGradCam(network, network[4]).attribute(normalised, labels, relu_attributions=True)
    for given, keywords in ((pictures, {}), (normalised, {"normalised": True})):
        assert_close(
            harness.explain("integrated_gradients", model, given, labels, steps=8, **keywords), integrated
        )
        found = harness.explain("gradcam", model, given, labels, **keywords)
        assert_close(found, interpolate(cam, 16, mode="bilinear")[:, 0])


def test_images_come_in_any_usual_form_and_targets_default_to_the_prediction(network, pictures):
    expected = harness.explain("smoothgrad", network, pictures, network(pictures).argmax(1), samples=2)
    as_bytes = (pictures * 255).round().byte()
    for form in (pictures.double().numpy(), as_bytes, as_bytes.permute(0, 2, 3, 1).numpy(), list(pictures)):
        assert_close(harness.explain("smoothgrad", network, form, samples=2), expected)
    with torch.inference_mode():
        assert_close(harness.explain("smoothgrad", network, pictures.clone(), samples=2), expected)


def state_of(network):
    tensors = [(t.data_ptr(), t.stride(), t.dtype, t.tolist()) for t in network.state_dict().values()]
    gradients = [(p.requires_grad, p.grad is None or p.grad.tolist()) for p in network.parameters()]
    modules = [
        (m.training, [*m._forward_hooks, *m._forward_pre_hooks, *m._backward_hooks])
        for m in network.modules()
    ]
    return tensors, gradients, modules, torch.get_rng_state().tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_module_is_left_as_it_was(dtype, network, pictures, labels):
    network.to(dtype).train()(pictures.to(dtype)).sum().backward()
    network[1].eval()
    network[0].weight.requires_grad_(False)
    network[2].register_forward_hook(lambda *_: None)
    before = state_of(network)
    maps = harness.explain("guided_gradcam", network, pictures)
    harness.score(
        "randomisation", maps, model=network, images=pictures, explainer="guided_gradcam", repeats=1
    )
    harness.evaluate(
        network, pictures, labels, explainers=["lrp"], metrics=["deletion"], cohort={"select": "all"}
    )
    with pytest.raises(harness.Refusal):
        harness.explain("gradcam", network, pictures, layer="absent")
    assert state_of(network) == before


def test_a_module_that_is_no_longer_used_is_freed(pictures):
    network = small_cnn()
    harness.explain("guided_gradcam", network, pictures)
    reference = weakref.ref(network)
    del network
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("name", ["guided_backprop", "integrated_gradients"])
def test_a_later_call_sees_a_change_made_behind_torchs_back(name):
    network, batch = fresh("resnet18", size=96).network.body, images(1, 96)
    options = {"steps": 2} if name == "integrated_gradients" else {}
    before = harness.explain(name, network, batch, 0, **options)
    network.fc.weight.data *= 2
    assert_close(harness.explain(name, network, batch, 0, **options), 2 * before)


def test_a_new_head_is_noticed(network, pictures):
    harness.explain("gradient", network, pictures, 2)
    network[-1] = nn.Linear(12, 5)
    assert harness.explain("gradient", network, pictures, 4).any()


def test_an_exact_map_of_a_linear_model_is_perfectly_faithful(pictures, labels):
    maps = harness.explain("input_x_gradient", network := linear(), pictures, labels)
    options = {"model": network, "images": pictures, "targets": labels, "pixels": 20, "baseline": "black"}
    scores = harness.score("faithfulness_correlation", maps, **options)
    assert scores.columns.tolist() == ["image", "value", "status"]
    assert scores["value"].tolist() == pytest.approx([1] * 6, abs=1e-4)


def test_finished_maps_need_no_model_and_a_missing_value_says_why(masks):
    maps = masks.float().roll(4, 2)
    maps[1] = 0
    scores = harness.score("attribution_localisation", maps.numpy(), masks=[*masks[:5], None])
    assert scores["status"].tolist() == ["ok", "zero_map", "ok", "ok", "ok", "no_mask"]
    np.testing.assert_allclose(scores["value"], [0.5, np.nan, 0.5, 0.5, 0.5, np.nan])


def test_a_quantus_object_gives_its_own_numbers(network, pictures, normalised, labels):
    model, metric = harness.classifier(network, MEAN, STD), quantus.MonotonicityCorrelation
    options = {"nr_samples": 1, "features_in_step": 64, "perturb_baseline": "black", "disable_warnings": True}
    maps = harness.explain("gradient", model, pictures, labels)
    found = harness.score(metric(**options), maps, model=model, images=pictures, targets=labels)
    for index, value in enumerate(found["value"]):
        one = [tensor[index : index + 1].numpy() for tensor in (normalised, labels, maps[:, None])]
        assert [value] == pytest.approx(metric(**options)(network, *one, device="cpu"), abs=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda given: {"images": given["images"] * 255}, r"not within \[0, 1\]"),
        (lambda given: {"images": given["images"][0]}, r"image\[None\]"),
        (lambda given: {"images": given["images"][..., :12]}, r"masks: each must be \(16, 12\)"),
        (lambda given: {"images": given["images"] / 0}, "NaN or infinite"),
        (lambda given: {"images": "scans/"}, "one tensor or array"),
        (lambda given: {"normalised": True}, "needs the mean and deviation"),
        (
            lambda given: {"normalised": True, "model": harness.classifier(given["model"], 0.5, 0.25)},
            "not seem",
        ),
        (lambda given: {"targets": [0, 1]}, "6 images, so give 6, not 2"),
        (lambda given: {"targets": 3}, "from 0 to 2"),
        (lambda given: {"targets": "melanoma"}, "Name the classes"),
        (lambda given: {"masks": given["masks"][:2]}, "masks: there are 6 images"),
        (lambda given: {"masks": given["masks"][:, :8, :8]}, r"must be \(16, 16\)"),
        (lambda given: {"masks": given["masks"] + 1}, "covers its whole image"),
        (lambda given: {"masks": given["masks"] * 250 + torch.eye(16)}, "both faint and full"),
        (lambda given: {"images": [Image.new("I;16", (16, 16), 4000)] * 6}, "from 4e.03"),
        (lambda given: {"maps": 5, "images": None}, "give maps shaped"),
        (lambda given: {"maps": given["maps"][:2]}, "maps: there are 6 images"),
        (lambda given: {"maps": given["maps"] / 0}, "NaN or infinity"),
        (lambda given: {"model": None}, "Give `model` and `images`"),
        (lambda given: {"model": "resnet18"}, "torch.nn.Module"),
        (lambda given: {"metric": "max_sensitivity"}, "Name the maps' `explainer`"),
        (lambda given: {"metric": "pointing_game", "masks": None}, "Give `masks`"),
        (lambda given: {"metric": "agreement"}, "compares explainers"),
        (lambda given: {"stps": 3}, 'Did you mean "steps"'),
    ],
)
def test_bad_input_gets_one_refusal(change, message, network, pictures, masks):
    given = {
        "metric": "deletion",
        "maps": pictures[:, 0],
        "model": network,
        "images": pictures,
        "masks": masks,
    }
    with pytest.raises(harness.Refusal, match=message):
        harness.score(**given | change(given))


def test_masks_of_any_type_mark_the_same_region(masks, pictures):
    def scores(masks, maps=pictures):
        return harness.score("relevance_mass_accuracy", maps, masks=masks)["value"].tolist()

    masks[0] = False
    two_labels = (masks * (1 + torch.arange(16) % 2)).byte()
    for given in (
        two_labels / 255,
        masks * 0.9 + 0.05 * pictures[:, 0],
        masks[:, None].expand(-1, 3, -1, -1),
        [Image.fromarray(mask.numpy()).convert("P") for mask in two_labels],
        [Image.fromarray(mask.numpy()).convert("RGB") for mask in masks],
    ):
        np.testing.assert_equal(scores(given), scores(masks))
    np.testing.assert_allclose(scores(masks, pictures.movedim(1, 3)), scores(masks), rtol=1e-5)


def test_a_function_gets_its_options_and_a_bad_map_is_refused(network, pictures):
    def scaled(model, images, targets, factor=1.0):
        return images[:, 0] * factor

    assert harness.explain(scaled, network, pictures, factor=2).equal(2 * pictures[:, 0])
    with pytest.raises(harness.Refusal, match="NaN"):
        harness.explain(scaled, network, pictures, factor=np.nan)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": [124, 116, 104], "std": [58, 57, 57]}, "Divide both by 255"),
        ({"classes": [1, 2, 3]}, "as text"),
        ({"classes": {"a", "b", "c"}}, "in the order of the logits"),
        ({"classes": 3}, "each class's name"),
        ({"layers": {"features": torch.nn.ReLU()}}, "by name"),
    ],
)
def test_what_would_misread_a_network_is_refused(options, message, network):
    with pytest.raises(harness.Refusal, match=message):
        harness.classifier(network, **options)


def test_gradients_outlive_a_function_that_clears_them(network, pictures):
    def clearing(model, images, targets):
        model.zero_grad(set_to_none=False)
        return images

    network(pictures).square().sum().backward()
    before = [weight.grad.clone() for weight in network.parameters()]
    harness.explain(clearing, network, pictures)
    assert all(old.equal(weight.grad) for old, weight in zip(before, network.parameters(), strict=True))


def test_a_grad_cam_by_hooks_runs_as_in_a_notebook(network, pictures, labels):
    def by_hooks(model, images, targets):
        kept = []
        with model[0].register_forward_hook(lambda _, __, output: kept.append(output)):
            logits = model(images.mul_(1))
        (gradient,) = torch.autograd.grad(logits.gather(1, targets[:, None]).sum(), kept)
        return (gradient.mean((2, 3), keepdim=True) * kept[0]).sum(1).relu()

    network.requires_grad_(False)
    expected = harness.explain("gradcam", network, pictures, labels, layer="0")
    torch.testing.assert_close(harness.explain(by_hooks, network, pictures, labels), expected)
    assert not any(weight.requires_grad for weight in network.parameters())
