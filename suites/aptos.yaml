# Rows 11 to 16 of the B-cos study's Table 1: APTOS 2019 diabetic retinopathy, five grades.
extends: isic.yaml
name: aptos
dataset: {name: aptos2019, size: 448}
models:
  densenet_scratch: {id: 11}
  bcos_scratch: {id: 12}
  bcos_from_scratch_densenet: {id: 13}
  densenet: {id: 14}
  bcos: {id: 15}
  bcos_from_densenet: {id: 16}
  cinet: false
  bcos_cinet: false
metrics: {road: false, randomisation: false}
