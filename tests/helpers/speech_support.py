"""What the speech tests share."""

import json

import numpy as np
import pytest
from reference_figures import SPEECH_FIGURES

from algoperf.conformance.compare import figure_gap

CONFORMER, DEEPSPEECH = MODELS = "librispeech_conformer", "librispeech_deepspeech"
FIGURES = json.loads(SPEECH_FIGURES.read_text())

both_models = pytest.mark.parametrize("name", MODELS)


def paddings(lengths, size):
    return np.float32(np.arange(size) >= np.asarray(lengths)[:, None])


def assert_matches(array, figure):
    array = array.detach() if hasattr(array, "detach") else array
    assert figure_gap(np.asarray(array), figure) <= FIGURES["tolerance"]
