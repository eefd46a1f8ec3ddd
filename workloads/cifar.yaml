# Image classification on CIFAR-10. A development workload, and the same under all rules.
code: algoperf.workloads.cifar

loss_type: SOFTMAX_CROSS_ENTROPY
target_metric_name: accuracy
higher_is_better: true
validation_target_value: 0.85
test_target_value: 0.85

max_allowed_runtime_sec: 3600
eval_period_time_sec: 600
step_hint: 4883
baseline_batch_size: 128
eval_batch_size: 1024
torch_compile: true

num_train_examples: 45000
num_eval_train_examples: 5120
num_validation_examples: 5000
num_test_examples: 10000
train_mean: [0.49139968, 0.48215827, 0.44653124]
train_stddev: [0.24703233, 0.24348505, 0.26158768]

data:
  crop_size: 32
  padding_size: 4
  flip: true
  drop_tail: true
  workers: 1

width: model.width  # what --vary=width multiplies
model:
  classes: 10
  width: 64
  stages: [2, 2, 2, 2]  # blocks in each
  bottleneck: false
  strided_stem: false
  bn_init_scale: 0.0  # of the last batch norm in a block
  use_silu: false
  use_gelu: false

scales:
  mini:
    calibration: "8dc7ee175e62"  # docs/reference/mini.md
    validation_target_value: 0.891
    test_target_value: null
    batch_size: 32
    step_hint: 225
    eval_period_steps: 9
    init_scale: {hidden: 0.3, output: 30.0}
    timeout_sec: 1800
    max_allowed_runtime_sec: 24.0  # nominal
    eval_period_time_sec: 0.96  # nominal
    eval_batch_size: 64
    num_train_examples: 12000
    num_eval_train_examples: 250
    num_validation_examples: 1000
    num_test_examples: 500
    data:
      crop_size: 16
      padding_size: 1
      flip: false  # a mirrored digit is no digit
      drop_tail: false  # so that the order of examples does not depend on the batch size
      workers: 0
    model:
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
    num_train_examples: 90
    num_eval_train_examples: 12
    num_validation_examples: 10
    num_test_examples: 20
    model:
      width: 4
      stages: [1, 1]
