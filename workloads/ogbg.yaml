# Molecular property prediction on ogbg-molpcba with a graph network.
code: algoperf.workloads.ogbg

loss_type: SOFTMAX_CROSS_ENTROPY  # as the benchmark declares it; the loss is really a sigmoid one
target_metric_name: mean_average_precision
higher_is_better: true
validation_target_value: 0.28098
test_target_value: 0.268729

max_allowed_runtime_sec: 11303
eval_period_time_sec: 452
step_hint: 52000
baseline_batch_size: 512
eval_batch_size: 32768
torch_compile: false

num_train_examples: 350343
num_eval_train_examples: 43793
num_validation_examples: 43793
num_test_examples: 43793

data:
  # A device's batch of b graphs has room for b times these.
  nodes_per_graph: 26
  edges_per_graph: 56  # directed
  shuffle_buffer: 32768
  published_eval_subset: false  # true scores only what the benchmark's runs on 8 GPUs score
  workers: 1

width: model.latent_dim,model.hidden_dims  # what --vary=width multiplies
model:
  latent_dim: 256
  hidden_dims: [256]
  num_message_passing_steps: 5
  num_outputs: 128
  activation_fn_name: relu

rules:
  v0.5: {max_allowed_runtime_sec: 18477, eval_period_time_sec: 240, step_hint: 80000}
  v0.6: {max_allowed_runtime_sec: 12011, eval_period_time_sec: 240}
  v1.0:
    gpu: {compile_loss: true}

variants:
  gelu:
    validation_target_value: 0.27771
    test_target_value: 0.262926
    model: {activation_fn_name: gelu}
  silu:
    validation_target_value: 0.282178
    test_target_value: 0.272144
    model: {activation_fn_name: silu}
  model_size:
    validation_target_value: 0.269446
    test_target_value: 0.253051
    model: {latent_dim: 128, hidden_dims: [256, 256], num_message_passing_steps: 3}
    scales:
      mini:
        model: {latent_dim: 8, hidden_dims: [64, 64], num_message_passing_steps: 1}
      smoke:
        model: {latent_dim: 4, hidden_dims: [8, 8], num_message_passing_steps: 1}

scales:
  mini:
    calibration: "25d4f901983b"  # docs/reference/mini.md
    target_schedule: 0.75
    validation_target_value: 0.577
    test_target_value: null
    batch_size: 32
    step_hint: 800
    eval_period_steps: 40
    init_scale: {hidden: 1.0, output: 1.0}  # smaller weights hold Adam on a plateau
    timeout_sec: 1200
    max_allowed_runtime_sec: 8.6  # nominal
    eval_period_time_sec: 0.43  # nominal
    eval_batch_size: 512
    num_train_examples: 48000
    num_eval_train_examples: 100
    num_validation_examples: 2000
    num_test_examples: 1000
    data:
      set: qm9
      # These molecules are a third of the size of the official ones.
      nodes_per_graph: 9
      edges_per_graph: 20
      standardise_atoms: true  # on the raw integers, some seeds never get far
      standardise_on: [train]
      shuffle_buffer: 0  # a complete shuffle
      workers: 0
    model:
      latent_dim: 16
      hidden_dims: [64]
      num_message_passing_steps: 2
      num_outputs: 16

  smoke:
    validation_target_value: 1.0  # cannot be beaten, so that every step runs
    test_target_value: null
    batch_size: 8
    step_hint: 12
    eval_period_steps: 4
    timeout_sec: 600
    eval_batch_size: 8
    num_train_examples: 60
    num_eval_train_examples: 15
    num_validation_examples: 21
    num_test_examples: 19
    data:
      shuffle_buffer: 16
    model:
      latent_dim: 8
      hidden_dims: [8]
      num_message_passing_steps: 2
