# Handwritten digits. A development workload: it is not scored, and is the same under all rules.
code: algoperf.workloads.mnist

loss_type: SOFTMAX_CROSS_ENTROPY
target_metric_name: accuracy
higher_is_better: true
validation_target_value: 0.97
test_target_value: 0.97

max_allowed_runtime_sec: 60
eval_period_time_sec: 10
step_hint: 7813
baseline_batch_size: 16
eval_batch_size: 10000
torch_compile: true

num_train_examples: 50000
num_eval_train_examples: 10000
num_validation_examples: 10000
num_test_examples: 10000
train_mean: 0.1307
train_stddev: 0.3081

data:
  # The benchmark leaves pixels in 0..255, although its mean and deviation are those of 0..1.
  pixel_divisor: 1.0
  shuffle_buffer_batches: 16
  workers: 0

width: model.width  # what --vary=width multiplies
model:
  width: 128

scales:
  mini:
    calibration: "d377a3db8a06"  # docs/reference/mini.md
    validation_target_value: 0.877
    test_target_value: null
    batch_size: 32
    step_hint: 100
    eval_period_steps: 4
    init_scale: {hidden: 0.25}
    timeout_sec: 600
    max_allowed_runtime_sec: 6.7  # nominal
    eval_period_time_sec: 0.27  # nominal
    eval_batch_size: 1500
    num_train_examples: 3000
    num_eval_train_examples: 500
    num_validation_examples: 1500
    num_test_examples: 500
    data:
      # Unscaled pixels saturate the sigmoids, which so few examples cannot make up for.
      # Yet at 255, the baseline's rates would be too low for so short a run.
      pixel_divisor: 64.0
      # A complete shuffle, so that the order of examples does not depend on the batch size.
      shuffle_buffer_batches: 0
    model:
      width: 256

  smoke:
    validation_target_value: 1.0  # cannot be beaten, so that every step runs
    test_target_value: null
    batch_size: 8
    step_hint: 12
    eval_period_steps: 4
    timeout_sec: 600
    eval_batch_size: 16
    num_train_examples: 200
    num_eval_train_examples: 20
    num_validation_examples: 40
    num_test_examples: 30
    data:
      pixel_divisor: 255.0
    model:
      width: 8
