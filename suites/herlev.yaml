# Rows 17 and 18 of the B-cos study's Table 1: Herlev cervical cells, with the cell as the mask.
extends: isic.yaml
name: herlev
dataset: {name: herlev, size: 224}
cohort: {limit: 40}
models:
  densenet: {id: 17}
  bcos: {id: 18}
  densenet_scratch: false
  bcos_scratch: false
  bcos_from_scratch_densenet: false
  bcos_from_densenet: false
  cinet: false
  bcos_cinet: false
metrics: {road: false, randomisation: false}
quick:
  training: {epochs: 20, batch_size: 16}
