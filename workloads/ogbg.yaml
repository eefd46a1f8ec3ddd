# Molecular property prediction on ogbg-molpcba with a graph network.
loss_type: SOFTMAX_CROSS_ENTROPY  # as the benchmark declares it; the loss is really a sigmoid one
target_metric_name: mean_average_precision
higher_is_better: true
validation_target_value: 0.28098
test_target_value: 0.268729

max_allowed_runtime_sec: 11303
eval_period_time_sec: 452
step_hint: 52000
baseline_batch_size: 512

rules:
  v0.5: {max_allowed_runtime_sec: 18477, eval_period_time_sec: 240, step_hint: 80000}
  v0.6: {max_allowed_runtime_sec: 12011, eval_period_time_sec: 240}

variants:
  gelu:
    validation_target_value: 0.27771
    test_target_value: 0.262926
  silu:
    validation_target_value: 0.282178
    test_target_value: 0.272144
  model_size:
    validation_target_value: 0.269446
    test_target_value: 0.253051
