# The suite of run/. Never make that folder again: it stands for the runs that users have.
name: format_3
dataset: {name: phantoms, size: 24, images: 120}
cohort: {limit: auto, ceiling: 6}
training: {epochs: 12, batch_size: 16, learning_rate: 0.03}
models:
  cnn: {arch: "tiny.py:tiny", init: scratch}
  # Given `init: cnn`, this one was interrupted after two of its epochs.
  tuned: {arch: "tiny.py:tiny", optional: true, epochs: 3}
  seeded: {arch: "tiny.py:tiny", init: scratch, seeds: [1, 2], epochs: 8}
explainers: [gradient, gradcam]
metrics:
  added_faithfulness: {}
  selectivity: {patch_size: 12, models: [cnn]}
  max_sensitivity: {samples: 3}
  sparseness: {}
  attribution_localisation: {}
  randomisation: {repeats: 1, explainers: [gradient]}
  agreement: {explainers: [gradient, gradcam]}
