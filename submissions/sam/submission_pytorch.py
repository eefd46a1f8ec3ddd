"""Sharpness-aware minimisation (Foret et al., 2021) over AdamW, with cosine decay, in PyTorch.

With gradient g, AdamW steps from the weights along the gradient at weights + rho g / |g|, on the
same batch with the same dropout. Only the first pass updates BatchNorm's statistics.
"""

from typing import Any

import torch

from algoperf.algorithms import pytorch_submission


class Sam(torch.optim.AdamW):
    def __init__(
        self,
        params: list[torch.Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.05,
        rho: float = 0.02,
    ) -> None:
        super().__init__(params, lr, betas, weight_decay=weight_decay)
        self.rho = rho

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        loss = closure()
        params = [p for group in self.param_groups for p in group["params"] if p.grad is not None]
        g = [param.grad for param in params]
        start = [param.clone() for param in params]
        torch._foreach_mul_(g, self.rho / (torch.nn.utils.get_total_norm(g) + 1e-12))
        torch._foreach_add_(params, g)
        closure()
        torch._foreach_copy_(params, start)
        super().step()
        return loss


submission = pytorch_submission(Sam, closure="only")
