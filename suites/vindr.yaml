# Rows 19 and 20 of the B-cos study's Table 1: VinDr-CXR chest X-rays, multilabel, with boxes.
extends: isic.yaml
name: vindr
dataset: {name: vindr_cxr, size: 448}
models:
  densenet: {id: 19}
  bcos: {id: 20}
  densenet_scratch: false
  bcos_scratch: false
  bcos_from_scratch_densenet: false
  bcos_from_densenet: false
  cinet: false
  bcos_cinet: false
metrics: {road: false, randomisation: false}
quick:
  # After so short a training, hardly any image with a finding has all its labels right in both models.
  cohort: {select: all}
