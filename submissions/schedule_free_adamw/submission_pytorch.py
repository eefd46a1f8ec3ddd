"""Schedule-Free AdamW (Defazio et al., 2024) from the authors' package, in PyTorch.

The rate is constant after the warm-up. Evals use the averaged weights, with BatchNorm's statistics
measured anew for them. The defaults serve self-tuning, and are the best self-tuning entry's.
"""

import schedulefree

from algoperf.algorithms import pytorch_submission

submission = pytorch_submission(
    schedulefree.AdamWScheduleFree,
    learning_rate=0.0025,
    beta1=0.9,
    beta2=0.9955159689799007,
    weight_decay=0.08121616522670176,
    label_smoothing=0.2,
    warmup_factor=0.015,
    batch_sizes={"fastmri": 16, "librispeech_conformer": 224, "librispeech_deepspeech": 128},
)
