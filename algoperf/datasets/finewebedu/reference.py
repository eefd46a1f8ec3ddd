"""Indexes the tokens that the benchmark's own set-up saved, with `tf.data` or with Hugging Face."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from algoperf import files
from algoperf.data import parquet, tfrecord
from algoperf.data.progress import byte_progress
from algoperf.datasets.finewebedu.layout import RUN
from algoperf.errors import InputError

SUBFOLDERS = {"train": "train", "validation": "val"}

_TF_MARK, _ARROW_MARK = "snapshot.metadata", "state.json"
_COLUMN = "input_ids"
_HINT = "Restore the folder, or run `algoperf data prepare finewebedu_lm` with another --data_dir."
# Field numbers in TensorFlow's messages SnapshotMetadataRecord and TensorProto.
_RUN_ID, _ELEMENTS, _FINALIZED = 2, 6, 1000
_DTYPE, _CONTENT = 1, 4
_INT64 = 9
_TF_TOKEN = np.dtype("<i8")

_Run = tuple[np.dtype, int, int]


def find(data_dir: Path) -> Path | None:
    for folder in (data_dir, data_dir / "fineweb_edu_10B"):
        if any((folder / "train" / mark).is_file() for mark in (_TF_MARK, _ARROW_MARK)):
            return folder.resolve()
    return None


def all_files(folder: Path) -> list[Path]:
    return [path for name in SUBFOLDERS.values() for path in _listing(folder / name)[0]]


def index(folder: Path) -> tuple[list[str], np.dtype, np.ndarray]:
    """One split's files, the type of their tokens, and their runs. It checks every record."""
    paths, documents = _listing(folder)
    kinds: set[np.dtype] = set()
    with byte_progress(folder.name, sum(path.stat().st_size for path in paths)) as advance:

        def runs() -> Iterator[tuple[int, int, int]]:
            for number, path in enumerate(paths):
                in_file = _batches(path) if documents is None else tfrecord.read(path, _tensor)
                for kind, offset, count in in_file:
                    kinds.add(kind)
                    advance(count * kind.itemsize)
                    yield number, offset, count

        found = np.fromiter(runs(), RUN)
    if documents not in (None, len(found)):
        raise InputError(f"{folder} has {len(found):,} documents of {documents:,}. {_HINT}")
    if len(kinds) != 1:
        raise InputError(f"{folder} holds no tokens, or tokens of several types. {_HINT}")
    return list(map(str, paths)), kinds.pop(), found


def _listing(folder: Path) -> tuple[list[Path], int | None]:
    """The files in order, and for `tf.data` the number of documents."""
    try:
        if (folder / _ARROW_MARK).is_file():
            listed = files.read_json(folder / _ARROW_MARK)["_data_files"]
            paths, documents = [folder / entry["filename"] for entry in listed], None
        else:
            about = tfrecord.message_fields((folder / _TF_MARK).read_bytes())
            if _FINALIZED not in about:
                raise ValueError("saving it never finished")
            # An earlier save may have left a run of its own beside this one.
            paths = sorted((folder / str(about[_RUN_ID], "ascii")).glob("*.shard/*.snapshot"))
            if len({path.parent for path in paths}) > 1:
                raise ValueError("it was saved in several shards, which the benchmark does not do")
            documents = int(about.get(_ELEMENTS, 0))
        for path in paths:
            path.stat()
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{folder} is not a whole saved data set ({error}). {_HINT}") from None
    return paths, documents


def _tensor(record: bytes, offset: int) -> _Run:
    payload = tfrecord.checked_payload(record)
    tensor = tfrecord.message_fields(payload)
    content = tensor.get(_CONTENT, b"")
    if tensor.get(_DTYPE) != _INT64 or not isinstance(content, bytes) or max(tensor) > _CONTENT:
        raise ValueError("it is not a row of int64 tokens")
    return _TF_TOKEN, offset + len(payload) - len(content), len(content) // _TF_TOKEN.itemsize


def _batches(path: Path) -> Iterator[_Run]:
    pyarrow = parquet.arrow()
    try:
        with pyarrow.memory_map(str(path)) as file:
            whole = file.read_buffer()
            for batch in pyarrow.ipc.open_stream(whole):
                if not len(values := batch[_COLUMN].flatten()):
                    continue
                tokens = values.to_numpy()
                offset = tokens.ctypes.data - whole.address
                if tokens.dtype.kind not in "iu" or not 0 <= offset < whole.size:
                    raise ValueError("its tokens are compressed, or not whole numbers")
                yield tokens.dtype, offset, len(tokens)
    except (OSError, LookupError, ValueError, AttributeError, pyarrow.ArrowException) as error:
        raise InputError(f"Cannot read {_COLUMN} in {path} ({error}). {_HINT}") from None
