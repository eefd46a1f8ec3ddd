# Speech recognition on LibriSpeech with DeepSpeech.
code: algoperf.workloads.librispeech_deepspeech

loss_type: CTC_LOSS
target_metric_name: wer
higher_is_better: false
validation_target_value: 0.119936
test_target_value: 0.074143

max_allowed_runtime_sec: 36949
eval_period_time_sec: 1447
step_hint: 38400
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
  recurrent_layers: 6
  feed_forward_layers: 3
  use_tanh: false
  enable_residual_connections: true
  enable_decoder_layer_norm: true
  layernorm_everywhere: false

rules:
  v0.5: {max_allowed_runtime_sec: 55506, eval_period_time_sec: 1440, step_hint: 48000}
  v0.6: {max_allowed_runtime_sec: 44405, eval_period_time_sec: 1440}
  v1.0:
    gpu: {compile_loss: true, jax_memory_fraction: 0.8}

variants:
  tanh:
    validation_target_value: 0.150883
    test_target_value: 0.098613
    model: {use_tanh: true}
  no_resnet:
    validation_target_value: 0.131564
    test_target_value: 0.079297
    model: {enable_residual_connections: false}
  norm_and_spec_aug:
    validation_target_value: 0.14342
    test_target_value: 0.090976
    eval_batch_size: 128
    model:
      layernorm_everywhere: true
      enable_decoder_layer_norm: false
      freq_mask_count: 4
      time_mask_count: 15

scales:
  mini:
    calibration: "ee269491f8d6"  # docs/reference/mini.md
    target_schedule: 0.75
    validation_target_value: 0.03893
    test_target_value: null
    batch_size: 8
    step_hint: 300
    eval_period_steps: 15
    init_scale: {output: 0.3}
    timeout_sec: 1800
    max_allowed_runtime_sec: 8.5  # nominal
    eval_period_time_sec: 0.42  # nominal
    eval_batch_size: 128
    num_train_examples: 8192
    num_eval_train_examples: 128
    num_validation_examples: 512
    num_test_examples: 128
    data:
      input_length: 96  # frames
      target_length: 5
      drop_tail: false  # so that the order of examples does not depend on the batch size
      workers: 0
    model:
      width: 48
      classes: 13
      # Learning that most frames are blank gives gradients so large that Adam recalls them all run.
      blank_bias: 4.0
      log_mel: false  # the data is cepstral features already
      # In so few steps, the official masks and momentum leave the model far from converged.
      use_specaug: false
      batch_norm_momentum: 0.1
      recurrent_layers: 1
      feed_forward_layers: 1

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
      recurrent_layers: 1
      feed_forward_layers: 1
