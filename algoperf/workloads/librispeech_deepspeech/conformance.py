"""What the conformance checks need to know about DeepSpeech."""

import math

from algoperf.workloads.librispeech.conformance import speech_traits

TRAITS = speech_traits(
    {"*.weight_ih_*": math.sqrt(1 / 512), "*.weight_hh_*": 1 / 16, "*.lstm.bias_*": 0}
)
