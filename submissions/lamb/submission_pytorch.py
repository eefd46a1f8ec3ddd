"""LAMB (You et al., 2020) with warm-up and cosine decay, in PyTorch.

For each parameter, with Adam's bias-corrected moments m and v:

    u = m / (sqrt(v) + eps) + weight_decay weights
    weights -= rate u |weights| / |u|        (the ratio is 1 if either norm is 0)
"""

from typing import Any

import torch

from algoperf.algorithms import pytorch_submission


class Lamb(torch.optim.Optimizer):
    def __init__(
        self,
        params: list[torch.Tensor],
        lr: float = 3e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.03,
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
            m = [self.state[param]["m"] for param in params]
            v = [self.state[param]["v"] for param in params]
            group["step"] += 1
            t, (b1, b2) = group["step"], group["betas"]

            torch._foreach_lerp_(m, g, 1 - b1)
            torch._foreach_mul_(v, b2)
            torch._foreach_addcmul_(v, g, g, 1 - b2)
            scale = torch._foreach_div(v, 1 - b2**t)
            torch._foreach_sqrt_(scale)
            torch._foreach_add_(scale, group["eps"])
            u = torch._foreach_mul(params, group["weight_decay"])
            torch._foreach_addcdiv_(u, m, scale, 1 / (1 - b1**t))
            weight_norms = torch.stack(torch._foreach_norm(params))
            u_norms = torch.stack(torch._foreach_norm(u))
            trust = torch.where((weight_norms > 0) & (u_norms > 0), weight_norms / u_norms, 1)
            torch._foreach_mul_(u, trust.unbind())
            torch._foreach_add_(params, u, alpha=-group["lr"])


submission = pytorch_submission(Lamb)
