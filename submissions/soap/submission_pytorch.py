"""SOAP (Vyas et al., 2024) with warm-up and cosine decay, in PyTorch.

It is Adam in the eigenbases of Shampoo's statistics. For a matrix with gradient G:

    M = b1 M + (1 - b1) G           V = b2 V + (1 - b2) (QL' G QR)^2
    weights -= rate sqrt(1 - b2^t) / (1 - b1^t) QL (QL' M QR / (sqrt(V) + eps)) QR'
    weights -= rate weight_decay weights
    L = b2 L + (1 - b2) G G'        R = b2 R + (1 - b2) G' G

The first gradient only sets L and R, and their eigenvectors QL and QR. Every
`precondition_frequency` steps, one round of power iteration renews those. A kernel has a basis for
each axis. An axis longer than `max_precondition_dim` has none, and neither has a vector.
"""

import pytorch_optimizer

from algoperf.algorithms import pytorch_submission

submission = pytorch_submission(
    pytorch_optimizer.SOAP, learning_rate=3e-3, beta1=0.95, beta2=0.95, weight_decay=0.01
)
