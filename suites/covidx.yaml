# The chest X-ray study (Skluzáček, 2022): nine explainers and five experiments on COVIDx.
name: covidx
dataset: {name: covidx, size: 224}
cohort: {select: most_confident, limit: 200}
training: {epochs: 20, learning_rate: 1e-4, class_weights: true, patience: 5}
models:
  resnet: {arch: resnet50.tv_in1k, init: imagenet}
  densenet: {arch: densenet121.tv_in1k, init: imagenet}
  # Takes part once its weights are given: --set models.chexnet.init=FILE
  chexnet: {arch: densenet121.tv_in1k, title: CheXNet, optional: true}
  vit: {arch: vit_base_patch16_224, title: ViT-B, init: imagenet}
explainers:
  # As in the study, the DenseNets are compared by their task scores alone.
  lime: {models: &explained [resnet, vit], samples: 16000, sign: positive}
  partition_shap: {models: *explained, samples: 1600, sign: positive}
  integrated_gradients:
    models: *explained
    baseline: [black, mean, blur, {name: uniform, draws: 10}, {name: sampled, draws: 10}]
  fullgrad: {models: *explained}
  gradcam: {models: *explained}
  gradcam_plus_plus: {models: *explained}
  guided_gradcam: {models: *explained, guide: integrated_gradients}
  guided_gradcam_plus_plus: {models: *explained, guide: integrated_gradients}
  iba: {models: *explained}
  ig_black: {method: integrated_gradients, models: [resnet], baseline: black}
  ig_mean: {method: integrated_gradients, models: [resnet], baseline: mean}
  ig_blur: {method: integrated_gradients, models: [resnet], baseline: blur}
  ig_uniform: {method: integrated_gradients, models: [resnet], baseline: {name: uniform, draws: 10}}
  ig_sampled: {method: integrated_gradients, models: [resnet], baseline: {name: sampled, draws: 10}}
  transformer_attribution: {}  # Chefer et al., CVPR 2021
metrics:
  added_faithfulness:
    models: *explained
    explainers: [transformer_attribution, lime, partition_shap, integrated_gradients, fullgrad,
                 gradcam, gradcam_plus_plus, guided_gradcam, guided_gradcam_plus_plus, iba]
  road:
    models: [resnet]
    explainers: &nine_and_controls
      [lime, partition_shap, integrated_gradients, fullgrad, gradcam, gradcam_plus_plus, guided_gradcam,
       guided_gradcam_plus_plus, iba, random, edges, centre]
    baseline: {name: noisy_linear, noise: 0.1}
  randomisation:
    models: [resnet]
    explainers: *nine_and_controls
    explainer_options: {lime: {samples: 2000}, partition_shap: {samples: 400}}
  baseline_agreement:
    method: agreement
    models: [resnet]
    explainers: [ig_black, ig_mean, ig_blur, ig_uniform, ig_sampled]
    top: 25
  attention_agreement:
    method: agreement
    models: [vit]
    explainers: [transformer_attribution, lime, partition_shap, integrated_gradients, fullgrad,
                 gradcam, gradcam_plus_plus, guided_gradcam, guided_gradcam_plus_plus, iba]
    top: 10
quick:
  dataset: {size: 128}
  # After so short a training, few images may be right in every model.
  cohort: {select: all, target: predicted, limit: 6}
  training: {epochs: 6, batch_size: 16}
  models:
    resnet: {arch: resnet50.a1_in1k, learning_rate: 1e-3}
    densenet: {learning_rate: 3e-4}
    vit: {arch: vit_tiny_patch16_224, title: ViT-Ti}
  explainers:
    lime: {samples: 150}
    partition_shap: {samples: 100, grid: 16}
    integrated_gradients:
      steps: 4
      baseline: [black, mean, blur, uniform, sampled]
    iba: {draws: 4}
    ig_black: {steps: 6}
    ig_mean: {steps: 6}
    ig_blur: {steps: 6}
    ig_uniform: {steps: 6, baseline: {name: uniform, draws: 1}}
    ig_sampled: {steps: 6, baseline: {name: sampled, draws: 1}}
  metrics:
    randomisation:
      explainer_options: {lime: {samples: 32}, partition_shap: {samples: 32}}
