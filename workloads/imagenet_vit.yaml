# Image classification on ImageNet with a vision transformer.
code: algoperf.workloads.imagenet_vit

loss_type: SOFTMAX_CROSS_ENTROPY
target_metric_name: accuracy
higher_is_better: true
validation_target_value: 0.77309
test_target_value: 0.6519

max_allowed_runtime_sec: 64292
eval_period_time_sec: 2571
step_hint: 167999
baseline_batch_size: 1024
eval_batch_size: 2048
torch_compile: false

num_train_examples: 1281167
num_eval_train_examples: 51200
num_validation_examples: 50000
num_test_examples: 10000
train_mean: [123.675, 116.28, 103.53]
train_stddev: [58.395, 57.12, 57.375]

data:
  crop_size: 224
  resize_size: 256  # the short side, before an eval's central crop
  scale_ratio_range: [0.08, 1.0]
  aspect_ratio_range: [0.75, 1.3333333333333333]
  flip: true
  randaugment_operations: 2
  mixup_alpha: 0.2
  drop_tail: true
  workers: 2  # batches that are loaded at once
  decoders: 64  # processes, but no more than a rank's share of the cores

width: model.width,model.mlp_width  # what --vary=width multiplies
model:
  classes: 1000
  width: 384
  mlp_width: 1536
  blocks: 12
  heads: 6
  patch_size: 16
  use_glu: false
  use_post_layer_norm: false
  use_map: false

rules:
  v0.5: {max_allowed_runtime_sec: 77520, eval_period_time_sec: 420, step_hint: 186666}
  v0.6: {max_allowed_runtime_sec: 69768, eval_period_time_sec: 420}
  v1.0:
    torch_compile: true
    gpu: {compile_loss: true, jax_memory_fraction: 0.8}

variants:
  glu:
    validation_target_value: 0.75738
    test_target_value: 0.6359
    model: {use_glu: true}
  post_ln:
    validation_target_value: 0.75312
    test_target_value: 0.6286
    model: {use_post_layer_norm: true}
  map:
    validation_target_value: 0.77113
    test_target_value: 0.6523
    model: {use_map: true}

scales:
  mini:
    calibration: "b87387ea79d7"  # docs/reference/mini.md
    target_schedule: 0.75
    validation_target_value: 0.7238
    test_target_value: null
    batch_size: 32
    step_hint: 400
    eval_period_steps: 20
    timeout_sec: 1800
    max_allowed_runtime_sec: 16.0  # nominal
    eval_period_time_sec: 0.8  # nominal
    eval_batch_size: 250
    torch_compile: false
    num_train_examples: 12000
    num_eval_train_examples: 250
    num_validation_examples: 1000
    num_test_examples: 500
    data:
      crop_size: 32
      resize_size: 32
      # No crops: the budget is at most about an epoch, and they took a third of each step.
      scale_ratio_range: [1.0, 1.0]
      aspect_ratio_range: [1.0, 1.0]
      flip: false  # a mirrored digit is no digit
      # In so few steps, these two only keep the model from learning.
      randaugment_operations: 0
      mixup_alpha: 0.0
      drop_tail: false  # so that the order of examples does not depend on the batch size
      workers: 0
      decoders: 0
    model:
      classes: 10
      width: 64
      mlp_width: 128
      blocks: 2
      heads: 4
      patch_size: 8

  smoke:
    validation_target_value: 1.0  # cannot be beaten, so that every step runs
    test_target_value: null
    batch_size: 4
    step_hint: 6
    eval_period_steps: 3
    timeout_sec: 600
    eval_batch_size: 8
    num_train_examples: 32
    num_eval_train_examples: 6
    num_validation_examples: 12
    num_test_examples: 8
    data:
      crop_size: 32
      resize_size: 36
      decoders: 0
    model:
      classes: 4
      width: 8
      mlp_width: 16
      blocks: 1
      heads: 2
