"""SGD with Nesterov momentum (Sutskever et al., 2013), with warm-up and linear decay, in PyTorch.

g = gradient + weight_decay weights
m = b1 m + g
weights -= rate (g + b1 m)
"""

import torch

from algoperf.algorithms import pytorch_submission


def nesterov(
    params: list[torch.Tensor],
    learning_rate: float = 0.3,
    beta1: float = 0.9,
    weight_decay: float = 2e-6,
) -> torch.optim.Optimizer:
    return torch.optim.SGD(params, learning_rate, beta1, weight_decay=weight_decay, nesterov=True)


submission = pytorch_submission(
    nesterov, schedule="linear", decay_steps_factor=0.9, end_factor=0.01
)
