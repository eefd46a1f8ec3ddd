"""Lion (Chen et al., 2023) with warm-up and cosine decay, in PyTorch.

With gradient g:

    weights -= rate (sign(b1 m + (1 - b1) g) + weight_decay weights)
    m = b2 m + (1 - b2) g
"""

from typing import Any

import torch

from algoperf.algorithms import pytorch_submission


class Lion(torch.optim.Optimizer):
    def __init__(
        self,
        params: list[torch.Tensor],
        lr: float = 2e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.35,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})
        for param in params:
            self.state[param]["m"] = torch.zeros_like(param)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            params = [param for param in group["params"] if param.grad is not None]
            g = [param.grad for param in params]
            m = [self.state[param]["m"] for param in params]
            rate, (b1, b2) = group["lr"], group["betas"]

            direction = torch._foreach_lerp(m, g, 1 - b1)
            torch._foreach_sign_(direction)
            torch._foreach_mul_(params, 1 - rate * group["weight_decay"])
            torch._foreach_add_(params, direction, alpha=-rate)
            torch._foreach_lerp_(m, g, 1 - b2)


submission = pytorch_submission(Lion)
