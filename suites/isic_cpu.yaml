# The study of docs/study.md: four of the ISIC models and nine explainers, sized for two CPU cores.
name: isic_cpu
dataset: {name: isic2018, size: 128, split: grouped}
cohort: {select: correct_by_all, limit: 21}
# So few steps need a higher rate than the recipes' 1e-4 for trained weights, and one that decays in time.
training: {epochs: 8, schedule: cosine}
models:
  densenet: {arch: densenet121.tv_in1k, init: imagenet, learning_rate: 3e-4}
  bcos: {arch: bcos_densenet121, init: imagenet_converted, learning_rate: 1e-3}
  cinet: {arch: cinet, init: imagenet, learning_rate: 2e-4}
  bcos_cinet: {arch: bcos_cinet, init: imagenet_converted, learning_rate: 1e-3}
explainers:
  gradient: {}
  input_x_gradient: {}
  integrated_gradients: {steps: 10}
  guided_backprop: {}
  gradcam: {}
  gradcam_plus_plus: {}
  guided_gradcam: {}
  fullgrad: {}
  bcos: {}
metrics:
  added_faithfulness: {}
  selectivity: {patch_size: 16}
  faithfulness_correlation: {runs: 100, pixels: 224}
  max_sensitivity: {samples: 10, noise: 0.05}
  relative_representation_stability: {samples: 10, noise: 0.05}
  sparseness: {}
  complexity: {}
  focus: {}
  attribution_localisation: {}
  road: {until: 50}
  randomisation: {repeats: 1}
quick:
  dataset: {size: 64}
  cohort: {limit: 7}
  training: {epochs: 2}
