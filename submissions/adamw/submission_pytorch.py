"""AdamW (Loshchilov and Hutter, 2019) with warm-up and cosine decay, in PyTorch."""

import torch

from algoperf.algorithms import pytorch_submission

submission = pytorch_submission(torch.optim.AdamW, learning_rate=1e-3, weight_decay=0.07)
