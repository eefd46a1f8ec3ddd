"""NAdamW with linear warm-up and cosine decay, in PyTorch: the benchmark's baseline.

At step t, from 1, with gradient g:

    m = b1 m + (1 - b1) g
    v = b2 v + (1 - b2) g^2
    direction = (b1 m + (1 - b1) g) / (1 - b1^t) / (sqrt(v / (1 - b2^t)) + 1e-8)
    weights -= rate (direction + weight_decay weights)

This is not `torch.optim.NAdam`, which also puts b1 on a schedule. The defaults serve self-tuning,
and whatever a search space leaves out.
"""

from collections.abc import Iterable
from typing import Any

import torch

from algoperf.algorithms import pytorch_submission

EPSILON = 1e-8


class NAdamW(torch.optim.Optimizer):
    def __init__(
        self,
        params: Iterable[torch.Tensor],
        learning_rate: float = 0.0017486387539278373,
        beta1: float = 1 - 0.06733926164,
        beta2: float = 0.9955159689799007,
        weight_decay: float = 0.08121616522670176,
    ) -> None:
        betas = beta1, beta2
        defaults = {"lr": learning_rate, "betas": betas, "weight_decay": weight_decay, "step": 0}
        super().__init__(params, defaults)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            params = [param for param in group["params"] if param.grad is not None]
            for param in params:
                if param not in self.state:
                    self.state[param] = {"m": torch.zeros_like(param), "v": torch.zeros_like(param)}
            g = [param.grad for param in params]
            m = [self.state[param]["m"] for param in params]
            v = [self.state[param]["v"] for param in params]
            group["step"] += 1
            t, rate, (b1, b2) = group["step"], group["lr"], group["betas"]

            # Each _foreach call acts on all the tensors at once.
            torch._foreach_lerp_(m, g, 1 - b1)
            torch._foreach_mul_(v, b2)
            torch._foreach_addcmul_(v, g, g, 1 - b2)
            look_ahead = torch._foreach_lerp(m, g, 1 - b1)
            scale = torch._foreach_div(v, 1 - b2**t)
            torch._foreach_sqrt_(scale)
            torch._foreach_add_(scale, EPSILON)
            torch._foreach_mul_(params, 1 - rate * group["weight_decay"])
            torch._foreach_addcdiv_(params, look_ahead, scale, -rate / (1 - b1**t))


submission = pytorch_submission(
    NAdamW, warmup_factor=0.02, dropout_rate=0.1, rate_reaches_zero=True
)
