# German to English translation on WMT with a transformer.
code: algoperf.workloads.wmt

loss_type: SOFTMAX_CROSS_ENTROPY
target_metric_name: bleu
higher_is_better: true
validation_target_value: 30.8491
test_target_value: 30.7219

max_allowed_runtime_sec: 16114
eval_period_time_sec: 644
step_hint: 120000
baseline_batch_size: 128  # packed rows, of several pairs each
eval_batch_size: 128
torch_compile: true

num_train_examples: 5906184
num_eval_train_examples: 3072
num_validation_examples: 3000
num_test_examples: 3003

data:
  shuffle_buffer: 1024
  workers: 1

width: model.width,model.mlp_width  # what --vary=width multiplies
model:
  vocab_size: 32000
  length: 256  # tokens in a row, and the limit of the search
  width: 1024
  heads: 16
  mlp_width: 1024
  layers: 6  # in the encoder, and again in the decoder
  pre_ln: true
  attention_temp: 1.0
  activation: relu
  glu: false

rules:
  v0.5: {max_allowed_runtime_sec: 48151, eval_period_time_sec: 840, step_hint: 133333}
  v0.6: {max_allowed_runtime_sec: 43336, eval_period_time_sec: 840}
  v1.0:
    gpu: {compile_loss: true}

variants:
  post_ln:
    validation_target_value: 30.0779
    test_target_value: 29.8982
    model: {pre_ln: false}
  attention_temp:
    validation_target_value: 29.3379
    test_target_value: 29.4143
    model: {attention_temp: 4.0}
  glu_tanh:
    validation_target_value: 29.5779
    test_target_value: 29.0515
    model: {activation: tanh, glu: true}

scales:
  mini:
    calibration: "b10d4adcd7a2"  # docs/reference/mini.md
    target_schedule: 0.75
    validation_target_value: 37.98
    test_target_value: null
    batch_size: 8
    step_hint: 600
    eval_period_steps: 24
    timeout_sec: 3600
    max_allowed_runtime_sec: 18.0  # nominal
    eval_period_time_sec: 0.72  # nominal
    eval_batch_size: 128
    num_train_examples: 60000
    num_eval_train_examples: 128
    num_validation_examples: 128
    num_test_examples: 128
    data:
      shuffle_buffer: 0  # a complete shuffle, so that seeds differ in their data
      workers: 0
    model:
      vocab_size: 384
      length: 24
      width: 128
      heads: 8
      mlp_width: 64
      layers: 2

  smoke:
    validation_target_value: 101.0  # cannot be beaten, so that every step runs
    test_target_value: null
    batch_size: 4
    step_hint: 6
    eval_period_steps: 3
    timeout_sec: 600
    eval_batch_size: 4
    num_train_examples: 56
    num_eval_train_examples: 6
    num_validation_examples: 14
    num_test_examples: 14
    data:
      shuffle_buffer: 8
    model:
      vocab_size: 64
      length: 40
      width: 8
      heads: 2
      mlp_width: 12
      layers: 1
