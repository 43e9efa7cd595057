"""Each explainer beside its peer and its bare model passes, on two images."""

from functools import cache, partial
from types import SimpleNamespace

import bcos
import captum.attr as captum
import numpy as np
import pytest
import pytorch_grad_cam as cams
import shap
import torch
from lime.lime_image import LimeImageExplainer
from pytorch_grad_cam.metrics.road import NoisyLinearImputer
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from scipy.signal.windows import gaussian
from skimage.color import rgb2gray
from skimage.filters import sobel
from zennit import composites
from zennit.attribution import Gradient
from zennit.torchvision import ResNetCanonizer

from adapters import EXPLAINERS, Probe
from adapters.imputing import linear_fill
from adapters.methods.bottleneck import BACKGROUND_IMAGES
from adapters.methods.controls import HELD_OUT
from benchmarks.setting import COUNT, bare_seconds, phantoms, setting_of
from tests.networks import fresh

SAMPLES = 48
TARGETS = torch.arange(COUNT)
IDS = [f"image{number}" for number in range(COUNT)]
NOW = SimpleNamespace(scale="small", folder=None)
ARCHS = {
    "attention_rollout": "vit_tiny_patch16_224",
    "attention_relevance": "vit_tiny_patch16_224",
    "transformer_attribution": "vit_tiny_patch16_224",
    "libragrad": "vit_tiny_patch16_224",
    "bcos": "bcos_resnet18",
}
"""For those that do not apply to ResNet-18."""


@pytest.fixture(autouse=True, scope="module")
def _at_scale(scale, tmp_path_factory):
    NOW.scale, NOW.folder = scale, tmp_path_factory.mktemp("maps")
    for name, image in zip(IDS, setting().images, strict=True):
        np.save(NOW.folder / f"{name}.npy", image[0])


def setting():
    return setting_of(NOW.scale)


def inputs():
    return setting().images.clone(memory_format=torch.channels_last).requires_grad_()


@cache
def other_model(arch, size):
    return fresh(arch, size=size)


def probe_for(name):
    model = other_model(ARCHS[name], setting().size) if name in ARCHS else setting().ours
    return Probe(model, setting().images, TARGETS, ids=IDS, background=lambda n: setting().others[:n])


def bare(name, options):
    """Seconds for the passes that it declares. A CAM needs only the forward half of the shared one."""
    explainer, probe = EXPLAINERS[name], probe_for(name)
    cost, is_cam = explainer.cost_of(probe.single(0), explainer.resolve(options)), "cam" in name
    forward = COUNT * (cost.forward + (cost.shared and is_cam)) + BACKGROUND_IMAGES * (name == "iba")
    gradient = COUNT * (cost.gradient + (cost.shared and not is_cam))
    seconds = partial(bare_seconds, probe.model if name in ARCHS else setting().peer, setting().size)
    return seconds(round(forward)) + seconds(round(gradient), backward=True)


def by_captum(method, *arguments, **options):
    return method(setting().peer).attribute(inputs(), *arguments, target=TARGETS, **options)


def each_by_captum(method, *arguments, **options):
    for image, target in zip(inputs().detach().split(1), TARGETS, strict=True):
        method(setting().peer).attribute(image, *arguments, target=target, **options)


def by_cam(method, layer="layer4", model=None):
    model = model or setting().peer
    with method(model, [] if method is cams.FullGrad else [model.get_submodule(layer)]) as cam:
        cam.batch_size = setting().batch
        return cam(inputs(), [ClassifierOutputTarget(int(target)) for target in TARGETS])


def by_zennit(composite):
    with Gradient(setting().peer, composite(canonizers=[ResNetCanonizer()])) as attributor:
        return attributor(inputs(), torch.eye(3)[TARGETS])


@torch.no_grad()
def logits_of(pixels):
    return setting().peer(torch.tensor(pixels, dtype=torch.float32).permute(0, 3, 1, 2)).numpy()


def by_lime():
    for image in setting().images.permute(0, 2, 3, 1).double().numpy():
        LimeImageExplainer().explain_instance(
            image, logits_of, [0], 0, None, num_samples=SAMPLES, batch_size=setting().batch
        )


@cache
def shap_explainer(size):
    return shap.Explainer(
        lambda pixels: logits_of(pixels / 255), shap.maskers.Image("inpaint_telea", (size, size, 3))
    )


def by_shap():
    pixels = 255 * setting().images.permute(0, 2, 3, 1).numpy()
    return shap_explainer(setting().size)(
        pixels, max_evals=SAMPLES, batch_size=setting().batch, outputs=[0], silent=True
    )


@cache
def timm_resnet():
    """Captum's DeepLift raises on torchvision's."""
    return fresh("resnet18").network.body


def by_deep_shap():
    for image, target in zip(inputs().split(1), TARGETS, strict=True):
        captum.DeepLiftShap(timm_resnet()).attribute(image, setting().others[:4], target=target)


def guided_plus_plus():
    return by_captum(captum.GuidedBackprop).sum(1) * torch.tensor(by_cam(cams.GradCAMPlusPlus))


@cache
def bcos_resnet():
    network = bcos.pretrained.resnet18(pretrained=False, num_classes=3)
    return network.eval().requires_grad_(False).to(memory_format=torch.channels_last)


def by_bcos():
    x = torch.cat([images := inputs().detach(), 1 - images], dim=1).requires_grad_()
    with bcos_resnet().explanation_mode():
        (weights,) = torch.autograd.grad(bcos_resnet()(x)[range(COUNT), TARGETS].sum(), x)
    return (x * weights).sum(1)


def by_sobel():
    return [sobel(rgb2gray(image, channel_axis=0)) for image in setting().images.numpy()]


def noise_tunnel(model):
    return captum.NoiseTunnel(captum.Saliency(model))


def races(size, batch):
    """Each explainer's options, and its peer's name and call."""
    cells, window = torch.arange(size) * 4 // size, size * 2 // 7
    grid, per_eval = (cells[:, None] * 4 + cells)[None, None], {"perturbations_per_eval": batch}
    return {
        "gradient": ({}, "Captum", partial(by_captum, captum.Saliency)),
        "input_x_gradient": ({}, "Captum", partial(by_captum, captum.InputXGradient)),
        "integrated_gradients": (
            {"steps": 8},
            "Captum",
            partial(by_captum, captum.IntegratedGradients, n_steps=8, internal_batch_size=batch),
        ),
        "smoothgrad": (
            {"samples": 8},
            "Captum",
            partial(each_by_captum, noise_tunnel, nt_samples=8, stdevs=0.15),
        ),
        "gradient_shap": (
            {"samples": 8},
            "Captum",
            lambda: each_by_captum(captum.GradientShap, setting().others[:16], n_samples=8),
        ),
        "gradcam": ({}, "grad-cam", partial(by_cam, cams.GradCAM)),
        "gradcam_plus_plus": ({}, "grad-cam", partial(by_cam, cams.GradCAMPlusPlus)),
        "hirescam": ({}, "grad-cam", partial(by_cam, cams.HiResCAM)),
        "layercam": ({}, "grad-cam", partial(by_cam, cams.LayerCAM)),
        "xgradcam": ({}, "grad-cam", partial(by_cam, cams.XGradCAM)),
        "scorecam": ({"layer": "layer1"}, "grad-cam", partial(by_cam, cams.ScoreCAM, "layer1")),
        "fullgrad": ({}, "grad-cam", partial(by_cam, cams.FullGrad)),
        "guided_backprop": ({"sign": "signed"}, "Captum", partial(by_captum, captum.GuidedBackprop)),
        "guided_gradcam": (
            {"sign": "signed"},
            "Captum",
            partial(by_captum, lambda model: captum.GuidedGradCam(model, model.layer4)),
        ),
        "guided_gradcam_plus_plus": ({"sign": "signed"}, "Captum, grad-cam", guided_plus_plus),
        "deeplift": (
            {},
            "Captum",
            lambda: captum.DeepLift(timm_resnet()).attribute(inputs(), target=TARGETS),
        ),
        "deep_shap": ({"samples": 4}, "Captum", by_deep_shap),
        "lrp": ({}, "Zennit", partial(by_zennit, composites.EpsilonPlusFlat)),
        "excitation_backprop": ({}, "Zennit", partial(by_zennit, composites.ExcitationBackprop)),
        "deconvnet": ({"sign": "signed"}, "Zennit", partial(by_zennit, composites.DeconvNet)),
        "occlusion": (
            {"window": window},
            "Captum",
            partial(
                each_by_captum,
                captum.Occlusion,
                (3, window, window),
                (3, window // 2, window // 2),
                **per_eval,
            ),
        ),
        "kernel_shap": (
            {"samples": SAMPLES, "segments": 4},
            "Captum",
            partial(each_by_captum, captum.KernelShap, feature_mask=grid, n_samples=SAMPLES, **per_eval),
        ),
        "shapley_sampling": (
            {"samples": 3, "segments": 4},
            "Captum",
            partial(each_by_captum, captum.ShapleyValueSampling, feature_mask=grid, n_samples=3, **per_eval),
        ),
        "lime": ({"samples": SAMPLES}, "lime", by_lime),
        "partition_shap": ({"samples": SAMPLES}, "shap", by_shap),
        "rise": ({"samples": SAMPLES}, None, None),
        "iba": ({"steps": 3}, None, None),
        "attention_rollout": ({}, None, None),
        "attention_relevance": ({}, None, None),
        "transformer_attribution": ({}, None, None),
        "libragrad": ({}, None, None),
        "bcos": ({}, "bcos", by_bcos),
        "precomputed": (
            {"folder": NOW.folder},
            "NumPy",
            lambda: [np.load(NOW.folder / f"{name}.npy") for name in IDS],
        ),
        "random": ({}, "NumPy", lambda: np.random.default_rng(0).random((COUNT, size, size), np.float32)),
        "edges": ({}, "scikit-image", by_sobel),
        "centre": ({}, "SciPy", lambda: np.outer(*[gaussian(size, size / 4)] * 2)),
        **dict.fromkeys(HELD_OUT, ({}, None, None)),
    }


SLOW = {"scorecam", "lime", "partition_shap", "kernel_shap", "shapley_sampling", "occlusion", "rise", "iba"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", EXPLAINERS.names())
def test_explainer(race, name):
    options, library, peer = races(setting().size, setting().batch)[name]
    race(
        f"`{name}` ({library or 'none'})",
        ours=lambda: probe_for(name).explain(name, **options),
        peer=peer,
        bare=partial(bare, name, options),
        rounds=1 if name in SLOW else 3,
    )


@pytest.mark.parametrize("grain", [1, 32])
def test_noisy_linear(race, grain):
    """Twice the size, 90% hidden, as by a gradient map (scattered pixels) or by a CAM (large regions)."""
    torch.manual_seed(0)
    image = phantoms(1, size := 2 * setting().size)
    relevance = torch.nn.functional.interpolate(
        torch.rand(1, 1, size // grain, size // grain), size, mode="bilinear"
    )
    hidden = relevance > relevance.quantile(0.1)
    peer = partial(NoisyLinearImputer(noise=0), image[0], (~hidden[0, 0]).float())
    group = f"`noisy_linear`, {'scattered' if grain == 1 else 'regions'} (grad-cam)"
    race(group, ours=partial(linear_fill, image, hidden), peer=peer, rounds=1)
