code: workload.py
framework: {framework}
loss_type: SOFTMAX_CROSS_ENTROPY
target_metric_name: accuracy
higher_is_better: true
# Remove the target, and `algoperf compare` takes one from the tuned baseline.
validation_target_value: 0.9
batch_size: 64
# The length of a schedule. At mini scale it is also the budget.
step_hint: 1000
# The budget at full scale.
max_allowed_runtime_sec: 60
# Remove this once the data is real.
generated_data: true
# The arguments of `model` and `dataset`.
model:
  width: 64
data:
  examples: 2000
