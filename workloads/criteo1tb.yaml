# Click prediction on Criteo 1TB with DLRM.
code: algoperf.workloads.criteo1tb

loss_type: SIGMOID_CROSS_ENTROPY
target_metric_name: loss
higher_is_better: false
validation_target_value: 0.123735
test_target_value: 0.126041

max_allowed_runtime_sec: 8915
eval_period_time_sec: 356
step_hint: 10666
baseline_batch_size: 262144
eval_batch_size: 131072
torch_compile: false

num_train_examples: 4195197692
num_eval_train_examples: 83361792  # the validation count, rounded up to whole eval batches
num_validation_examples: 83274637
num_test_examples: 95000000

data:
  piece_size: 5000000  # rows that stay together, in order, when the data is shuffled
  drop_tail: true
  workers: 2

width: model.embed_dim,model.mlp_bottom_dims,model.mlp_top_dims  # what --vary=width multiplies
model:
  vocab_size: 4194304
  embed_dim: 128
  mlp_bottom_dims: [512, 256, 128]
  mlp_top_dims: [1024, 1024, 512, 256, 1]
  use_layer_norm: false
  use_resnet: false
  embedding_init_multiplier: null  # null stands for 1 / sqrt(vocab_size)

rules:
  v0.5: {max_allowed_runtime_sec: 7703, eval_period_time_sec: 120}
  v0.6: {max_allowed_runtime_sec: 7703, eval_period_time_sec: 120}
  v1.0:
    gpu: {jax_memory_fraction: 0.8}

frameworks:
  pytorch: {eval_batch_size: 8192, num_eval_train_examples: 83279872}

variants:
  test:  # a small embedding table, with the base's targets
    model: {vocab_size: 65536}
  layernorm:
    validation_target_value: 0.123757
    test_target_value: 0.126152
    model: {use_layer_norm: true}
  embed_init:
    validation_target_value: 0.129657
    test_target_value: 0.131967
    model: {embedding_init_multiplier: 1.0}
  resnet:
    validation_target_value: 0.12415
    test_target_value: 0.12648
    model:
      use_resnet: true
      mlp_bottom_dims: [256, 256, 256]
      mlp_top_dims: [256, 256, 256, 256, 1]
    scales:
      mini:
        model: {mlp_bottom_dims: [32, 32], mlp_top_dims: [64, 64, 64, 1]}
      smoke:
        model: {mlp_bottom_dims: [8, 8], mlp_top_dims: [8, 8, 1]}

scales:
  mini:
    calibration: "653cc350feb3"  # docs/reference/mini.md
    target_schedule: 0.75
    validation_target_value: 0.2849
    test_target_value: null
    batch_size: 64
    step_hint: 360
    eval_period_steps: 18
    init_scale: {hidden: 0.7, output: 0.4, bias: 0.0}
    timeout_sec: 600
    max_allowed_runtime_sec: 9.1  # nominal
    eval_period_time_sec: 0.45  # nominal
    eval_batch_size: 2000
    num_train_examples: 23561
    num_eval_train_examples: 1000
    num_validation_examples: 8000
    num_test_examples: 1000
    data:
      piece_size: 32  # so that each seed and epoch has other batches
      drop_tail: false  # so that the order of examples does not depend on the batch size
      workers: 0
    model:
      vocab_size: 4096
      embed_dim: 16
      mlp_bottom_dims: [64, 16]
      mlp_top_dims: [256, 128, 1]

  smoke:
    validation_target_value: 0.0  # cannot be beaten, so that every step runs
    test_target_value: null
    batch_size: 8
    step_hint: 12
    eval_period_steps: 4
    timeout_sec: 600
    eval_batch_size: 16
    num_train_examples: 200
    num_eval_train_examples: 20
    num_validation_examples: 36
    num_test_examples: 39
    data:
      piece_size: 25
    model:
      vocab_size: 256
      embed_dim: 8
      mlp_bottom_dims: [12, 8]
      mlp_top_dims: [24, 16, 1]
