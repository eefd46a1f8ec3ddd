# Image classification on ImageNet with ResNet-50.
loss_type: SOFTMAX_CROSS_ENTROPY
target_metric_name: accuracy
higher_is_better: true
validation_target_value: 0.77431
test_target_value: 0.656

max_allowed_runtime_sec: 49918
eval_period_time_sec: 1996
step_hint: 195999
baseline_batch_size: 1024

rules:
  v0.5: {max_allowed_runtime_sec: 63008, eval_period_time_sec: 510, step_hint: 186666}
  v0.6: {max_allowed_runtime_sec: 66159, eval_period_time_sec: 510}

variants:
  silu:
    validation_target_value: 0.75445
    test_target_value: 0.6323
    baseline_batch_size: 512
  gelu:
    validation_target_value: 0.76765
    test_target_value: 0.6519
    baseline_batch_size: 512
  large_bn_init:
    validation_target_value: 0.76526
    test_target_value: 0.6423
