# A transformer with 30 million parameters, on 49 million tokens of FineWeb-Edu, each seen once.
base: finewebedu_lm

scales:
  mini:
    validation_target_value: null  # compare finds it from the tuned baseline
    batch_size: 16
    step_hint: 6000
    eval_period_steps: 240
    init_scale: {hidden: 1.0, output: 1.0}  # the official initial weights
    timeout_sec: 1800
    max_allowed_runtime_sec: 390  # an estimate for --dry_run, and no limit
    eval_period_time_sec: 15.6  # nominal
    eval_batch_size: 64
    num_train_examples: 8749870  # no limit, so that a longer run also gets fresh text
    num_eval_train_examples: 512
    num_validation_examples: 512
    data:
      set: slice
      shuffle_buffer: 0  # seeds differ in the order of their data
      eval_multiple: 1
      workers: 1
    model:
      vocab_size: 50304  # GPT-2's 50,257, padded to a multiple of 64 for a GPU's fast kernels
      length: 512
      width: 384
      heads: 6
      mlp_width: 1024
      layers: 6
