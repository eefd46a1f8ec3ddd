"""AdEMAMix (Pagliardini et al., 2024) with warm-up and cosine decay, in PyTorch.

With gradient g and Adam's bias-corrected moments M and V:

    slow = beta3 slow + (1 - beta3) g
    weights -= rate ((M + alpha slow) / (sqrt(V) + 1e-8) + weight_decay weights)

Over the workload's `step_hint`, alpha rises linearly from 0, and so does the slow average's
half-life, from that of beta1.
"""

import pytorch_optimizer
import torch

from algoperf import spec
from algoperf.algorithms import pytorch_submission


def ademamix(
    params: list[torch.Tensor],
    workload: spec.Workload,
    learning_rate: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    beta3: float = 0.9999,
    alpha: float = 5.0,
    weight_decay: float = 0.07,
) -> torch.optim.Optimizer:
    return pytorch_optimizer.AdEMAMix(
        params,
        learning_rate,
        (beta1, beta2, beta3),
        weight_decay,
        weight_decouple=True,
        alpha=alpha,
        t_alpha_beta3=workload.step_hint,
    )


submission = pytorch_submission(ademamix)
