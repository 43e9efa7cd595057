"""Intervals and tests, from a run's tables. The unit of sampling is the patient or lesion."""
