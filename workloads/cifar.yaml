# Image classification on CIFAR-10. A development workload, and the same under all rules.
loss_type: SOFTMAX_CROSS_ENTROPY
target_metric_name: accuracy
higher_is_better: true
validation_target_value: 0.85
test_target_value: 0.85

max_allowed_runtime_sec: 3600
eval_period_time_sec: 600
step_hint: 4883
baseline_batch_size: 128
