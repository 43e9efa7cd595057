"""Studies as YAML, shipped with the package."""
