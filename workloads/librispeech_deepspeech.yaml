# Speech recognition on LibriSpeech with DeepSpeech.
loss_type: CTC_LOSS
target_metric_name: wer
higher_is_better: false
validation_target_value: 0.119936
test_target_value: 0.074143

max_allowed_runtime_sec: 36949
eval_period_time_sec: 1447
step_hint: 38400
baseline_batch_size: 256

rules:
  v0.5: {max_allowed_runtime_sec: 55506, eval_period_time_sec: 1440, step_hint: 48000}
  v0.6: {max_allowed_runtime_sec: 44405, eval_period_time_sec: 1440}

variants:
  tanh:
    validation_target_value: 0.150883
    test_target_value: 0.098613
  no_resnet:
    validation_target_value: 0.131564
    test_target_value: 0.079297
  norm_and_spec_aug:
    validation_target_value: 0.14342
    test_target_value: 0.090976
