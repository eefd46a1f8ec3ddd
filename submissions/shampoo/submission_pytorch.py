"""Shampoo (Gupta et al., 2018) grafted onto Adam (Anil et al., 2020), in PyTorch.

For a layer's weights as a matrix, with gradient G and Adam's bias-corrected moments M and V:

    L = b2 L + (1 - b2) G G'        R = b2 R + (1 - b2) G' G
    S = L^(-1/4) M R^(-1/4)
    A = M / (sqrt(V) + 1e-8)
    weights -= rate (S |A| / |S| + weight_decay weights)

The roots are taken every `root_period` steps, with `damping` times the largest eigenvalue added to
each. A side longer than `max_side` is left out, and the other then has the power -1/2. Before the
first roots, and for biases and scales, S is A, which makes the step AdamW's.
"""

from typing import Any

import torch

from algoperf.algorithms import ParameterInfo, pytorch_submission

TINY = 1e-30


def inverse_root(statistic: torch.Tensor, root: int, damping: float) -> torch.Tensor:
    """Up to a factor, which grafting removes."""
    # In float32, and on NaN, eigh can raise. A diverged trial must end as such, not as a failure.
    values, vectors = torch.linalg.eigh(statistic.nan_to_num().double())
    values = values.clamp(min=0) / values.max().clamp(min=TINY) + damping
    return (vectors * values ** (-1 / root) @ vectors.T).to(statistic.dtype)


class Shampoo(torch.optim.Optimizer):
    def __init__(
        self,
        params: list[torch.Tensor],
        param_info: dict[torch.Tensor, ParameterInfo],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.07,
        root_period: int = 20,
        damping: float = 1e-6,
        max_side: int = 2048,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "weight_decay": weight_decay, "step": 0}
        super().__init__(params, defaults | {"root_period": root_period, "damping": damping})
        for param in params:
            sides = enumerate(param_info[param].matrix_shape or ())
            self.state[param] = {
                "m": torch.zeros_like(param),
                "v": torch.zeros_like(param),
                "statistics": {i: param.new_zeros(n, n) for i, n in sides if n <= max_side},
                "roots": {},
            }

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            group["step"] += 1
            for param in group["params"]:
                if param.grad is not None:
                    direction = self._direction(param.grad, self.state[param], group)
                    param.mul_(1 - group["lr"] * group["weight_decay"])
                    param.add_(direction, alpha=-group["lr"])

    def _direction(self, g: torch.Tensor, state: Any, group: dict[str, Any]) -> torch.Tensor:
        t, (b1, b2), statistics = group["step"], group["betas"], state["statistics"]
        m = state["m"].lerp_(g, 1 - b1) / (1 - b1**t)
        v = state["v"].mul_(b2).addcmul_(g, g, value=1 - b2) / (1 - b2**t)
        adam = m / (v.sqrt_() + 1e-8)
        for side, statistic in statistics.items():
            rows = g.flatten(1).movedim(side, 0)
            statistic.addmm_(rows, rows.T, beta=b2, alpha=1 - b2)
            if t % group["root_period"] == 0:
                state["roots"][side] = inverse_root(
                    statistic, 2 * len(statistics), group["damping"]
                )
        if not state["roots"]:
            return adam
        s = m.flatten(1)
        for side, root in state["roots"].items():
            s = s @ root if side else root @ s
        return s.view_as(g) / s.norm().clamp(min=TINY) * adam.norm()


submission = pytorch_submission(Shampoo)
