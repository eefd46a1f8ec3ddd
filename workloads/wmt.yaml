# German to English translation on WMT with a transformer.
loss_type: SOFTMAX_CROSS_ENTROPY
target_metric_name: bleu
higher_is_better: true
validation_target_value: 30.8491
test_target_value: 30.7219

max_allowed_runtime_sec: 16114
eval_period_time_sec: 644
step_hint: 120000
baseline_batch_size: 128

rules:
  v0.5: {max_allowed_runtime_sec: 48151, eval_period_time_sec: 840, step_hint: 133333}
  v0.6: {max_allowed_runtime_sec: 43336, eval_period_time_sec: 840}

variants:
  post_ln:
    validation_target_value: 30.0779
    test_target_value: 29.8982
  attention_temp:
    validation_target_value: 29.3379
    test_target_value: 29.4143
  glu_tanh:
    validation_target_value: 29.5779
    test_target_value: 29.0515
