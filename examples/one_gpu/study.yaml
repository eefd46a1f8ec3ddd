# A comparison for one GPU and a night. docs/how-to/one-gpu.md estimates its cost.
#
#     algoperf compare examples/one_gpu/study.yaml mine.py:MyOptimizer
algorithms: [nadamw]
workloads: [molpcba.yaml, fineweb_slice.yaml]
scale: mini  # for a budget in examples, and adaptive tuning
precision: bf16
gpus_per_trial: 1  # so that a machine without a GPU refuses, rather than trains for weeks
