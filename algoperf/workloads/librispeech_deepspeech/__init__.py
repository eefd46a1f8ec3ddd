"""Speech recognition on LibriSpeech with DeepSpeech."""

from algoperf.datasets.librispeech.preparation import DATASETS
from algoperf.workloads.librispeech.data import Data
from algoperf.workloads.librispeech_deepspeech.weights import weight_links

__all__ = ["DATASETS", "Data", "weight_links"]
