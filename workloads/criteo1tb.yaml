# Click prediction on Criteo 1TB with DLRM.
loss_type: SIGMOID_CROSS_ENTROPY
target_metric_name: loss
higher_is_better: false
validation_target_value: 0.123735
test_target_value: 0.126041

max_allowed_runtime_sec: 8915
eval_period_time_sec: 356
step_hint: 10666
baseline_batch_size: 262144

rules:
  v0.5: {max_allowed_runtime_sec: 7703, eval_period_time_sec: 120}
  v0.6: {max_allowed_runtime_sec: 7703, eval_period_time_sec: 120}

variants:
  test: {}  # a small embedding table, with the base's targets
  layernorm:
    validation_target_value: 0.123757
    test_target_value: 0.126152
  embed_init:
    validation_target_value: 0.129657
    test_target_value: 0.131967
  resnet:
    validation_target_value: 0.12415
    test_target_value: 0.12648
