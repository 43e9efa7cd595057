# Rows 1 and 2 of the B-cos study's Table 1: the published networks on ImageNet's validation set.
extends: isic.yaml
name: imagenet
dataset: {name: imagenet, size: 224, crop: 0.875}
models:
  densenet: {id: 1, init: false, weights: imagenet}
  bcos: {id: 2, init: false, weights: imagenet}
  densenet_scratch: false
  bcos_scratch: false
  bcos_from_scratch_densenet: false
  bcos_from_densenet: false
  cinet: false
  bcos_cinet: false
metrics: {road: false, randomisation: false}
quick:
  # The ordinary network alone: a converted one would need training on ImageNet.
  dataset: {size: 224}
  cohort: {select: all, limit: 4}
  models:
    bcos: false
  metrics:
    selectivity: {patch_size: 56}
