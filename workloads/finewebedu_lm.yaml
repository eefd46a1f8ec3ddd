# Language modelling on FineWeb-Edu with a transformer. It is scored from rules v1.0 on.
code: algoperf.workloads.finewebedu_lm

loss_type: SOFTMAX_CROSS_ENTROPY
target_metric_name: ppl
higher_is_better: false
validation_target_value: 22.2995
test_target_value: null

max_allowed_runtime_sec: 31967
eval_period_time_sec: 2571
step_hint: 72000
baseline_batch_size: 64
eval_batch_size: 256
torch_compile: true

num_train_examples: 8749870
# The stated count divides the tokens by 1,024, but a sequence takes 1,025; and splits differ.
fewest_train_examples: 8700000
num_eval_train_examples: 10000
num_validation_examples: 100000
num_test_examples: 0

data:
  shuffle_buffer: 1000
  eval_multiple: 256  # the benchmark scores whole batches, so eval counts are rounded up
  workers: 1

width: model.width,model.mlp_width  # what --vary=width multiplies
model:
  vocab_size: 50257
  length: 1024
  width: 1024
  heads: 8
  mlp_width: 4096  # after the gate
  layers: 12

rules:
  v1.0:
    gpu: {compile_loss: true, jax_memory_fraction: 0.8}

scales:
  mini:
    calibration: "cb33feb95d3c"  # docs/reference/mini.md
    target_schedule: 0.75
    validation_target_value: 60.1
    batch_size: 8
    step_hint: 800
    eval_period_steps: 40
    init_scale: {hidden: 4.0, output: 2.0}  # hidden weights of about 1 / sqrt(width)
    timeout_sec: 1800
    max_allowed_runtime_sec: 8.8  # nominal
    eval_period_time_sec: 0.44  # nominal
    eval_batch_size: 128
    num_train_examples: 120000
    num_eval_train_examples: 64
    num_validation_examples: 512
    data:
      set: mini
      shuffle_buffer: 0  # a complete shuffle, so that seeds differ in their data
      eval_multiple: 1
      workers: 0
    model:
      vocab_size: 1024
      length: 16
      width: 128
      heads: 2
      mlp_width: 128
      layers: 1

  smoke:
    validation_target_value: 0.5  # cannot be reached, so that every step runs
    batch_size: 4
    step_hint: 6
    eval_period_steps: 3
    timeout_sec: 600
    eval_batch_size: 4
    num_train_examples: 40
    num_eval_train_examples: 5
    num_validation_examples: 5
    data:
      shuffle_buffer: 8
      eval_multiple: 2
    model:
      vocab_size: 260
      length: 16
      width: 8
      heads: 2
      mlp_width: 12
      layers: 1
