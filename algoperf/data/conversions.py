"""Data from the benchmark's own set-up that a run cannot use until it has been read through once.

What that gives is kept in the user's cache, since the data's folder is often shared and read-only.
"""

import contextlib
from pathlib import Path

from absl import logging

from algoperf import files
from algoperf.data import store
from algoperf.data.builder import stamp_of
from algoperf.errors import DamagedFileError


def converted(dataset: store.Dataset, folder: Path) -> store.Prepared:
    """`dataset`, prepared from its `unpacked` files in `folder`; and again if they change."""
    assert dataset.unpacked
    key = store.fingerprint(repr(folder.resolve()), stamp_of(dataset.unpacked(folder)))
    cache = files.cache_folder() / "converted" / key
    if dataset.is_prepared(cache):
        with contextlib.suppress(DamagedFileError):
            return store.verify(dataset, cache, checksums=False)
    logging.info(
        "Reading through %s, once. The result stays in %s (XDG_CACHE_HOME).", folder, cache
    )
    return store.prepare(dataset, cache, folder, allow_other_data=True)
