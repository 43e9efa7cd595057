"""The built-in explainers. They register themselves, and use only what a plug-in can."""

from adapters.methods import (  # noqa: F401
    bottleneck,
    cams,
    controls,
    deeplift,
    fullgrad,
    gradients,
    guided,
    inherent,
    masking,
    precomputed,
    rules,
    segments,
    transformers,
)
