"""The objects behind `harness.quantus.explain_func` and `harness.quantus.metric`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import quantus
import torch
from numpy.typing import NDArray
from quantus.helpers.enums import DataType, EvaluationCategory, ModelType, ScoreDirection

from adapters import EXPLAINERS
from adapters.options import defaults
from harness.evaluation import calls
from harness.evaluation.arrays import ROUNDING, as_tensor
from harness.evaluation.live import LiveModel
from harness.metrics import METRICS
from harness.refusal import Refusal, refusing

ONLY_PRINTING = ("disable_warnings", "display_progressbar")
"""Options that Quantus scripts give every metric."""


def _with_normalisation(model: Any, mean: Any, std: Any) -> Any:
    """Quantus may hand over its own wrapper. A model from `harness.classifier` normalises by itself."""
    model = model.get_model() if hasattr(model, "get_model") else model
    return model if model is None or isinstance(model, LiveModel) else LiveModel(model, mean, std)


class ExplainFunc:
    def __init__(self, explainer: str, mean: Any, std: Any, options: Mapping[str, Any]) -> None:
        with refusing(explainer):
            EXPLAINERS[explainer].resolve(options)
        self.__name__, self.mean, self.std, self.options = explainer, mean, std, dict(options)

    @property
    def suite_entry(self) -> dict[str, Any]:
        return {"method": self.__name__, **self.options}

    def options_with(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Quantus adds keywords of its own, such as `device`."""
        known = {"sign", *defaults(EXPLAINERS[self.__name__].function)}
        return self.options | {name: value for name, value in keywords.items() if name in known}

    def __call__(self, model: Any, inputs: Any, targets: Any, **keywords: Any) -> NDArray[np.float32]:
        live, images = _with_normalisation(model, self.mean, self.std), as_tensor(inputs, "inputs").float()
        if images.ndim == 4 and images.shape[1] not in (1, 3) and images.shape[3] in (1, 3):
            images = images.movedim(3, 1)
        if live is not model:
            mean, std = (
                torch.tensor(values).view(1, -1, *[1] * (images.ndim - 2)) for values in live.normalisation
            )
            images = images * std + mean
        # Quantus adds noise and shifts, so the range is not checked.
        maps = calls.explain(
            self.__name__, live, images, targets, self.options_with(keywords), any_range=True
        )
        return maps[:, None].cpu().numpy()


class HarnessMetric(quantus.Metric):
    data_applicability = {DataType.IMAGE}  # noqa: RUF012
    model_applicability = {ModelType.TORCH}  # noqa: RUF012

    def __init__(self, name: str, mean: Any, std: Any, options: Mapping[str, Any]) -> None:
        options = {key: value for key, value in options.items() if key not in ONLY_PRINTING}
        with refusing(name):
            (entry := METRICS[name]).resolve(options)
        if entry.per != "image":
            raise Refusal(f"{name} does not score one explainer image by image. Name it in a suite.")
        if (mean is None) != (std is None):
            raise Refusal(f"{name}: give both `mean` and `std`, or neither.")
        super().__init__(
            abs=False, normalise=False, normalise_func=None, normalise_func_kwargs=None,
            return_aggregate=False, aggregate_func=np.nanmean, default_plot_func=None,
            disable_warnings=True, display_progressbar=False,
        )  # fmt: skip
        self.mean, self.std, self.options = mean, std, dict(options)
        category = next((c for c in EvaluationCategory if c.value == entry.family), EvaluationCategory.NONE)
        # Quantus declares these on the class.
        vars(self).update(
            name=name, score_direction=ScoreDirection(entry.better), evaluation_category=category
        )
        self.__name__ = name
        self.statuses: list[str] = []

    @property
    def suite_entry(self) -> dict[str, Any]:
        return {"method": self.name, **self.options}

    def interpret_scores(self) -> None:
        print(METRICS[self.name].function.__doc__)

    def __call__(
        self,
        model: Any = None,
        x_batch: Any = None,
        y_batch: Any = None,
        a_batch: Any = None,
        s_batch: Any = None,
        channel_first: bool | None = None,
        explain_func: Callable[..., Any] | None = None,
        explain_func_kwargs: Mapping[str, Any] | None = None,
        model_predict_kwargs: Mapping[str, Any] | None = None,
        **_: Any,
    ) -> list[float]:
        """Quantus's `softmax`, `device` and `batch_size` are not used: the metric and the model decide."""
        if model_predict_kwargs:
            raise Refusal(f"{self.name}: the model gets only images. Wrap it in a module that adds the rest.")
        keywords, is_normalised = dict(explain_func_kwargs or {}), self.mean is not None
        explainer: Any = None
        if isinstance(explain_func, ExplainFunc):
            explainer, keywords = explain_func.__name__, explain_func.options_with(keywords)
        elif explain_func is not None:
            explainer, keywords = partial(_called_as_in_quantus, explain_func, keywords), {}
        live = _with_normalisation(model, *((self.mean, self.std) if is_normalised else (0, 1)))
        if live is None or (a_batch is not None and not METRICS[self.name].needs_model):
            live, x_batch = None, None
        elif not is_normalised and not isinstance(model, LiveModel) and x_batch is not None:
            _refuse_if_normalised(self.name, x_batch)
        scores = calls.score(
            self.name, a_batch, self.options, model=live, images=x_batch, targets=y_batch, masks=s_batch,
            explainer=explainer, explainer_options=keywords, normalised=is_normalised,
        )  # fmt: skip
        self.evaluation_scores, self.statuses = scores["value"].tolist(), scores["status"].tolist()
        self.all_evaluation_scores.extend(self.evaluation_scores)
        return self.evaluation_scores

    def evaluate_batch(self, **arguments: Any) -> list[float]:
        return self(**arguments)


def _refuse_if_normalised(name: str, images: Any) -> None:
    if as_tensor(images, "x_batch").min() < -ROUNDING:
        raise Refusal(
            f"{name}: the values of x_batch are not within [0, 1]. Say how they were normalised: "
            f'`harness.quantus.metric("{name}", mean=…, std=…)`.'
        )


def _called_as_in_quantus(
    function: Callable[..., Any], keywords: Mapping[str, Any], model: Any, inputs: Any, targets: Any, **_: Any
) -> Any:
    return function(model=model, inputs=inputs, targets=targets, **keywords)
