# MRI reconstruction on fastMRI with a U-Net.
code: algoperf.workloads.fastmri

loss_type: MEAN_ABSOLUTE_ERROR
target_metric_name: ssim
higher_is_better: true
validation_target_value: 0.723653
test_target_value: 0.740633

max_allowed_runtime_sec: 2745
eval_period_time_sec: 110
step_hint: 18094
baseline_batch_size: 32
eval_batch_size: 256
torch_compile: true

num_train_examples: 34742
num_eval_train_examples: 3584
num_validation_examples: 3554
num_test_examples: 3581

data:
  center_fraction: 0.08
  acceleration: 4
  shuffle_buffer_batches: 16
  workers: 4

width: model.width  # what --vary=width multiplies
model:
  width: 32
  levels: 4
  use_tanh: false
  use_layer_norm: false

rules:
  v0.5: {max_allowed_runtime_sec: 8859, eval_period_time_sec: 80, step_hint: 36189}
  v0.6: {max_allowed_runtime_sec: 4430, eval_period_time_sec: 80}
  v1.0:
    gpu: {compile_loss: true}

variants:
  model_size:
    validation_target_value: 0.723559
    test_target_value: 0.740726
    model: {width: 64, levels: 3}
    scales:
      mini:
        model: {width: 32}
      smoke:
        model: {width: 8, levels: 1}
  tanh:
    validation_target_value: 0.71784
    test_target_value: 0.734505
    model: {use_tanh: true}
  layernorm:
    validation_target_value: 0.723284
    test_target_value: 0.739996
    model: {use_layer_norm: true}

scales:
  mini:
    calibration: "36a4884b40d3"  # docs/reference/mini.md
    target_schedule: 0.75
    validation_target_value: 0.7344
    test_target_value: null
    batch_size: 8
    step_hint: 180
    eval_period_steps: 9
    init_scale: {hidden: 0.1, output: 0.1}
    timeout_sec: 1800
    max_allowed_runtime_sec: 7.4  # nominal
    eval_period_time_sec: 0.37  # nominal
    eval_batch_size: 16
    num_train_examples: 1536
    num_eval_train_examples: 64
    num_validation_examples: 96
    num_test_examples: 192
    data:
      center_fraction: 0.16  # 8% of so few columns would leave no shape to see
      # A complete shuffle, so that the order of examples does not depend on the batch size.
      shuffle_buffer_batches: 0
      workers: 0
    model:
      width: 16
      levels: 1

  smoke:
    validation_target_value: 1.0  # cannot be beaten, so that every step runs
    test_target_value: null
    batch_size: 4
    step_hint: 6
    eval_period_steps: 3
    timeout_sec: 600
    eval_batch_size: 8
    num_train_examples: 20
    num_eval_train_examples: 6
    num_validation_examples: 10
    num_test_examples: 10
    model:
      width: 4
      levels: 2
