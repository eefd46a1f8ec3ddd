# The comparison of `make demo`.
algorithms: [adamw, muon]
workloads: [finewebedu_lm, imagenet_vit]
jobs: 2
gpus_per_trial: 0
