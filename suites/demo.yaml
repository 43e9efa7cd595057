# An ordinary and a B-cos network on generated lesions: offline, in a few minutes.
name: demo
dataset: {name: phantoms, size: 64, images: 600}
cohort: {limit: 32}
training: {epochs: 4}
models:
  resnet: {arch: resnet18, init: scratch, id: 1}
  bcos: {arch: bcos_resnet18, init: scratch, id: 2}
explainers:
  gradient: {}
  input_x_gradient: {}
  gradcam: {}
  integrated_gradients: {steps: 10}
  bcos: {}
metrics:
  added_faithfulness: {}
  selectivity: {patch_size: 16}
  faithfulness_correlation: {runs: 30, pixels: 128}
  max_sensitivity: {samples: 4}
  relative_representation_stability: {samples: 4}
  sparseness: {}
  complexity: {}
  focus: {}
  attribution_localisation: {}
quick:
  dataset: {size: 48, images: 300}
  cohort: {limit: 6}
