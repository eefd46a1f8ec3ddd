"""What the conformance checks need to know about the Conformer."""

import math

from algoperf.workloads.librispeech.conformance import speech_traits

TRAITS = speech_traits({"*.in_proj.weight": math.sqrt(1 / 512)})
