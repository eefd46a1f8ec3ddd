"""Cautious AdamW (Liang et al., 2024) with warm-up and cosine decay, in PyTorch.

With gradient g and AdamW's direction u, for each parameter:

    mask = 1 where u g > 0, else 0
    weights -= rate (u mask / max(mean(mask), 1e-3) + weight_decay weights)

`pytorch_optimizer` has the mask too, but not on plain AdamW, and divides by sum(mask) + 1.
"""

from typing import Any

import torch

from algoperf.algorithms import pytorch_submission


class CautiousAdamW(torch.optim.Optimizer):
    def __init__(
        self,
        params: list[torch.Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.07,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "step": 0}
        super().__init__(params, defaults)
        for param in params:
            self.state[param] = {"m": torch.zeros_like(param), "v": torch.zeros_like(param)}

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            params = [param for param in group["params"] if param.grad is not None]
            g = [param.grad for param in params]
            m, v = ([self.state[param][name] for param in params] for name in "mv")
            group["step"] += 1
            t, rate, (b1, b2) = group["step"], group["lr"], group["betas"]

            torch._foreach_lerp_(m, g, 1 - b1)
            torch._foreach_mul_(v, b2)
            torch._foreach_addcmul_(v, g, g, 1 - b2)
            scale = torch._foreach_div(v, 1 - b2**t)
            torch._foreach_sqrt_(scale)
            torch._foreach_add_(scale, group["eps"])
            masks = [each.gt_(0) for each in torch._foreach_mul(m, g)]
            torch._foreach_div_(masks, [mask.mean().clamp(min=1e-3) for mask in masks])
            torch._foreach_mul_(masks, m)
            torch._foreach_mul_(params, 1 - rate * group["weight_decay"])
            torch._foreach_addcdiv_(params, masks, scale, -rate / (1 - b1**t))


submission = pytorch_submission(CautiousAdamW)
