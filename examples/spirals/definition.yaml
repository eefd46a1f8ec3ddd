code: spirals.py
framework: pytorch
loss_type: SOFTMAX_CROSS_ENTROPY
target_metric_name: accuracy
higher_is_better: true
validation_target_value: 0.95
batch_size: 64
step_hint: 1000
max_allowed_runtime_sec: 60
generated_data: true
model: {width: 128}
