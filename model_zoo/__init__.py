"""Build, convert, train and load classifiers."""

from model_zoo.building import Request, initial_classifier, stored_classifier
from model_zoo.card import Card
from model_zoo.classifier import Classifier
from model_zoo.inspection.layers import Layers
from model_zoo.weights.files import Weights

__all__ = ["Card", "Classifier", "Layers", "Request", "Weights", "initial_classifier", "stored_classifier"]
