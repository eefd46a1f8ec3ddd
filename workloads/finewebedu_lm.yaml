# Language modelling on FineWeb-Edu with a transformer. It is scored from rules v1.0 on.
loss_type: SOFTMAX_CROSS_ENTROPY
target_metric_name: ppl
higher_is_better: false
validation_target_value: 22.2995
test_target_value: null

max_allowed_runtime_sec: 31967
eval_period_time_sec: 2571
step_hint: 72000
baseline_batch_size: 64
