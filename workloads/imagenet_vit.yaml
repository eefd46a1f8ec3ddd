# Image classification on ImageNet with a vision transformer.
loss_type: SOFTMAX_CROSS_ENTROPY
target_metric_name: accuracy
higher_is_better: true
validation_target_value: 0.77309
test_target_value: 0.6519

max_allowed_runtime_sec: 64292
eval_period_time_sec: 2571
step_hint: 167999
baseline_batch_size: 1024

rules:
  v0.5: {max_allowed_runtime_sec: 77520, eval_period_time_sec: 420, step_hint: 186666}
  v0.6: {max_allowed_runtime_sec: 69768, eval_period_time_sec: 420}

variants:
  glu:
    validation_target_value: 0.75738
    test_target_value: 0.6359
  post_ln:
    validation_target_value: 0.75312
    test_target_value: 0.6286
  map:
    validation_target_value: 0.77113
    test_target_value: 0.6523
