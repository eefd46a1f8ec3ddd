# Image classification on ImageNet with ResNet-50.
code: algoperf.workloads.imagenet_resnet

loss_type: SOFTMAX_CROSS_ENTROPY
target_metric_name: accuracy
higher_is_better: true
validation_target_value: 0.77431
test_target_value: 0.656

max_allowed_runtime_sec: 49918
eval_period_time_sec: 1996
step_hint: 195999
baseline_batch_size: 1024
eval_batch_size: 1024
torch_compile: true

num_train_examples: 1281167
num_eval_train_examples: 50176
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
  randaugment_operations: 0
  mixup_alpha: 0.0
  drop_tail: true
  workers: 2  # batches that are loaded at once
  decoders: 64  # processes, but no more than a rank's share of the cores

width: model.width  # what --vary=width multiplies
model:
  classes: 1000
  width: 64
  stages: [3, 4, 6, 3]  # blocks in each
  bottleneck: true
  strided_stem: true
  bn_init_scale: 0.0  # of the last batch norm in a block
  use_silu: false
  use_gelu: false

rules:
  v0.5: {max_allowed_runtime_sec: 63008, eval_period_time_sec: 510, step_hint: 186666}
  v0.6: {max_allowed_runtime_sec: 66159, eval_period_time_sec: 510}

variants:
  silu:
    validation_target_value: 0.75445
    test_target_value: 0.6323
    baseline_batch_size: 512
    model: {use_silu: true}
  gelu:
    validation_target_value: 0.76765
    test_target_value: 0.6519
    baseline_batch_size: 512
    model: {use_gelu: true}
  large_bn_init:
    validation_target_value: 0.76526
    test_target_value: 0.6423
    model: {bn_init_scale: 8.0}
    scales:
      mini:
        model: {bn_init_scale: 8.0}

scales:
  mini:
    calibration: "4234b079c788"  # docs/reference/mini.md
    target_schedule: 0.75
    validation_target_value: 0.9465
    test_target_value: null
    batch_size: 32
    step_hint: 200
    eval_period_steps: 10
    init_scale: {hidden: 0.3, output: 3.0}
    timeout_sec: 1800
    max_allowed_runtime_sec: 9.8  # nominal
    eval_period_time_sec: 0.49  # nominal
    eval_batch_size: 250
    num_train_examples: 12000
    num_eval_train_examples: 250
    num_validation_examples: 1500
    num_test_examples: 500
    data:
      crop_size: 32
      resize_size: 32
      # No crops: the budget is at most about an epoch, and they took a third of each step.
      scale_ratio_range: [1.0, 1.0]
      aspect_ratio_range: [1.0, 1.0]
      flip: false  # a mirrored digit is no digit
      drop_tail: false  # so that the order of examples does not depend on the batch size
      workers: 0
      decoders: 0
    model:
      classes: 10
      width: 8
      stages: [1, 1, 1]
      bn_init_scale: 1.0  # from 0, the blocks would hardly come into play in so few steps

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
      width: 4
      stages: [2, 1]
