import functools

import pytest
from own_classifier import write_classifier


@pytest.fixture
def prepare(tmp_path):
    return functools.partial(write_classifier, tmp_path)
