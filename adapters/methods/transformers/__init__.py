"""Explainers for vision transformers. They follow the functions that a network calls, whoever wrote it."""

from adapters.methods.transformers import attention, libragrad, relevance  # noqa: F401
