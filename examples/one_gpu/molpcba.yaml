# The official graph network on all of ogbg-molpcba, for about 7 epochs.
base: ogbg

scales:
  mini:
    validation_target_value: null  # compare finds it from the tuned baseline
    batch_size: 512
    step_hint: 5000
    eval_period_steps: 200
    init_scale: {hidden: 1.0, output: 1.0}  # the official initial weights
    timeout_sec: 1800
    max_allowed_runtime_sec: 180  # an estimate for --dry_run, and no limit
    eval_period_time_sec: 7.2  # nominal
    eval_batch_size: 4096
    num_train_examples: 350343
    num_eval_train_examples: 43793
    num_validation_examples: 43793
    num_test_examples: 43793
    data:
      set: molpcba
      nodes_per_graph: 26
      edges_per_graph: 56
      standardise_atoms: false
      shuffle_buffer: 0  # a complete shuffle
      workers: 1
    model:
      latent_dim: 256
      hidden_dims: [256]
      num_message_passing_steps: 5
      num_outputs: 128
