# The suite of volumes/. Never make that folder again either.
name: format_3_volumes
dataset: {name: phantoms, size: [8, 12, 10], images: 30}
cohort: {select: all, limit: 2}
training: {epochs: 1}
models:
  cnn: {arch: cnn3d, init: scratch}
explainers: [gradient]
metrics: [sparseness]
controls: false
patches: false
