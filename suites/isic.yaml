# Rows 3 to 10 of the B-cos study's Table 1 (Rio-Torto et al., ISBI 2024): ISIC 2018 skin lesions.
name: isic
dataset: {name: isic2018, size: 448}
cohort: {select: correct_by_all, limit: 100}
training: {epochs: 100}
models:
  densenet_scratch: {id: 3, arch: densenet121.tv_in1k, init: scratch}
  bcos_scratch: {id: 4, arch: bcos_densenet121, init: scratch}
  bcos_from_scratch_densenet: {id: 5, arch: bcos_densenet121, init: densenet_scratch}
  densenet: {id: 6, arch: densenet121.tv_in1k, init: imagenet}
  bcos: {id: 7, arch: bcos_densenet121, init: imagenet}
  bcos_from_densenet: {id: 8, arch: bcos_densenet121, init: densenet}
  cinet: {id: 9, arch: cinet, init: imagenet}
  bcos_cinet: {id: 10, arch: bcos_cinet, init: imagenet}
explainers:
  gradient: {}
  input_x_gradient: {}
  gradcam: {}
  integrated_gradients: {steps: 10}
  bcos: {}
metrics:
  added_faithfulness: {}
  selectivity: {patch_size: 8}
  faithfulness_correlation: {runs: 100, pixels: 224}
  max_sensitivity: {samples: 200, noise: 0.05}
  relative_representation_stability: {samples: 200, noise: 0.05}
  sparseness: {}
  complexity: {}
  focus: {}
  attribution_localisation: {}
  road: {}
  randomisation: {}
quick:
  dataset: {size: 64}
  cohort: {limit: 14}
  # So few steps need a higher rate than the recipes' 1e-4 for trained weights, and one that decays in time.
  training: {epochs: 4, learning_rate: 1e-3, schedule: cosine}
  models:
    densenet: {learning_rate: 3e-4}
    bcos: {init: imagenet_converted}
    cinet: {learning_rate: 2e-4}
    bcos_cinet: {init: imagenet_converted}
  metrics:
    selectivity: {patch_size: 16}
    faithfulness_correlation: {runs: 30}
    max_sensitivity: {samples: 3}
    relative_representation_stability: {samples: 3}
    road: {step: 10, until: 50}
    randomisation: {repeats: 1, explainer_options: {integrated_gradients: {steps: 3}}}
