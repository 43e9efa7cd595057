"""The stages of a run, in order: models, training, prediction, cohort, scoring and retraining."""
