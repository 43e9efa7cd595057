"""Small networks whose explanations are known, and classifiers made of them."""

import torch
from torch import nn

from model_zoo import Card, Classifier, Request, initial_classifier
from model_zoo.inspection.trial import try_out
from model_zoo.shapes import sides, usual_channels

CLASSES = ("a", "b", "c")


def classifier_of(body, *, size=16, classes=CLASSES, link="softmax", mean=0.0, std=1.0, multilabel=False):
    card = Card(
        variant="ordinary",
        mean=(mean,) * 3,
        std=(std,) * 3,
        link=link,
        classes=classes,
        multilabel=multilabel,
    )
    classifier = Classifier(body, card).eval().requires_grad_(False)
    try_out(classifier, images(2, size))
    return classifier


def linear(size=16, logits=3):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * size * size, logits))


def small_cnn(logits=3):
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 12, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(12, logits),
    )
    nn.init.normal_(network[-1].weight, std=2)
    return calibrated(network, images(8))


def images(count, size=16, seed=0):
    size = sides(size)
    return torch.rand(count, usual_channels(size), *size, generator=torch.Generator().manual_seed(seed))


def calibrated(module, batch):
    """With one batch's statistics: a fresh B-cos network in eval mode gives only its bias."""
    with torch.no_grad():
        module.train()(batch)
    return module.eval()


def fresh(arch, *, size=64, classes=CLASSES, source="scratch", **request):
    classifier = initial_classifier(Request(arch, classes, size, **request), source)
    return calibrated(classifier, images(4, size))
