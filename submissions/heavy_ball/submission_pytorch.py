"""SGD with heavy-ball momentum (Polyak, 1964), with warm-up and linear decay, in PyTorch.

g = gradient + weight_decay weights
m = b1 m + g
weights -= rate m
"""

import torch

from algoperf.algorithms import pytorch_submission


def heavy_ball(
    params: list[torch.Tensor],
    learning_rate: float = 0.3,
    beta1: float = 0.9,
    weight_decay: float = 2e-6,
) -> torch.optim.Optimizer:
    return torch.optim.SGD(params, learning_rate, beta1, weight_decay=weight_decay)


submission = pytorch_submission(
    heavy_ball, schedule="linear", decay_steps_factor=0.9, end_factor=0.01
)
