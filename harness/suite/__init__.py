"""The suite: its schema, and reading it from YAML files, a mapping and command-line settings."""

from harness.suite.loading import load_suite, shipped_suites
from harness.suite.schema import Suite

__all__ = ["Suite", "load_suite", "shipped_suites"]
