# Speech recognition on LibriSpeech with a Conformer.
code: algoperf.workloads.librispeech_conformer

loss_type: CTC_LOSS
target_metric_name: wer
higher_is_better: false
validation_target_value: 0.085884
test_target_value: 0.052981

max_allowed_runtime_sec: 43680
eval_period_time_sec: 1747
step_hint: 76000
baseline_batch_size: 256
eval_batch_size: 256
torch_compile: false

num_train_examples: 263840
fewest_train_examples: 263838  # what the benchmark's own count of files comes to
num_eval_train_examples: 5376
num_validation_examples: 5348
num_test_examples: 2472

data:
  input_length: 320000  # samples
  target_length: 256  # tokens
  drop_tail: true
  workers: 2

width: model.width  # what --vary=width multiplies
model:
  width: 512
  classes: 1024
  log_mel: true
  use_specaug: true
  freq_mask_count: 2
  time_mask_count: 10
  batch_norm_momentum: 0.001  # the share of a batch's value in an update
  blocks: 4
  heads: 8
  feed_forward_factor: 4
  attention_temperature: 1.0
  use_post_layer_norm: true
  use_gelu: false

rules:
  v0.5: {max_allowed_runtime_sec: 61068, eval_period_time_sec: 1440, step_hint: 80000}
  v0.6: {max_allowed_runtime_sec: 58015, eval_period_time_sec: 1440}
  v1.0:
    gpu: {expandable_segments: true, cudnn_benchmark: false, jax_memory_fraction: 0.8}

variants:
  attention_temperature:
    validation_target_value: 0.109977
    test_target_value: 0.068065
    model: {attention_temperature: 1.6}
  layernorm:
    validation_target_value: 0.09731
    test_target_value: 0.05996
    model: {use_post_layer_norm: false}
  gelu:
    validation_target_value: 0.094114
    test_target_value: 0.056629
    model: {use_gelu: true}

scales:
  mini:
    calibration: "bb355adac441"  # docs/reference/mini.md
    target_schedule: 0.75
    validation_target_value: 0.0683
    test_target_value: null
    batch_size: 8
    step_hint: 320
    eval_period_steps: 16
    init_scale: {hidden: 0.5, output: 0.25}
    timeout_sec: 1800
    max_allowed_runtime_sec: 9.4  # nominal
    eval_period_time_sec: 0.47  # nominal
    eval_batch_size: 128
    num_train_examples: 8192
    num_eval_train_examples: 128
    num_validation_examples: 512
    num_test_examples: 128
    data:
      input_length: 96  # frames
      target_length: 5
      feature_gain: 24.0  # at 1, the narrow convolutions pass on too faint a signal
      drop_tail: false  # so that the order of examples does not depend on the batch size
      workers: 0
    model:
      width: 48
      classes: 13
      # Learning that most frames are blank gives gradients so large that Adam recalls them all run.
      blank_bias: 3.0
      log_mel: false  # the data is cepstral features already
      # In so few steps, the official masks and momentum leave the model far from converged.
      use_specaug: false
      batch_norm_momentum: 0.1
      blocks: 1
      heads: 4

  smoke:
    validation_target_value: 0.0  # cannot be beaten, so that every step runs
    test_target_value: null
    batch_size: 4
    step_hint: 6
    eval_period_steps: 3
    timeout_sec: 600
    eval_batch_size: 4
    num_train_examples: 28
    num_eval_train_examples: 6
    num_validation_examples: 14
    num_test_examples: 7
    data:
      input_length: 16000
      target_length: 16
    model:
      width: 8
      classes: 32
      batch_norm_momentum: 0.1
      blocks: 1
      heads: 2
