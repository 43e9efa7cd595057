import pytest

from adapters import EXPLAINERS, register
from adapters.methods.guided import unusual_guide, with_labelled_guide

LABELLED = {
    "short": {"method": "integrated_gradients", "steps": 2},
    "inner": {"method": "guided_gradcam", "guide": "short"},
    "loop": {"method": "guided_gradcam", "guide": "loop"},
}


def test_a_label_stands_for_its_method_and_options_at_any_depth():
    explainer = EXPLAINERS["guided_gradcam_plus_plus"]
    options = with_labelled_guide(explainer, {"guide": "inner"}, LABELLED)
    assert options == {"guide": {"method": "guided_gradcam", "guide": LABELLED["short"]}}
    assert unusual_guide(explainer, options).name == "guided_gradcam"
    assert unusual_guide(explainer, explainer.resolve({})) is None


def test_a_guide_may_not_guide_itself():
    with pytest.raises(ValueError, match="guides itself"):
        with_labelled_guide(EXPLAINERS["guided_gradcam"], {"guide": "loop"}, LABELLED)


def test_a_plugins_option_of_that_name_is_its_own():
    with EXPLAINERS.forgetting(__name__):
        register("mine")(lambda probe, guide: probe.explain(guide))
        assert with_labelled_guide(EXPLAINERS["mine"], {"guide": "short"}, LABELLED) == {"guide": "short"}
