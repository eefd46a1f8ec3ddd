code: gpt.py
framework: pytorch
loss_type: SOFTMAX_CROSS_ENTROPY
target_metric_name: loss
higher_is_better: false
batch_size: 16
eval_batch_size: 128
step_hint: 400
max_allowed_runtime_sec: 120
num_eval_train_examples: 128
num_validation_examples: 256
model: {width: 48, depth: 2, heads: 2}
# For text of your own, add `path: FILE`.
data: {context: 48}
