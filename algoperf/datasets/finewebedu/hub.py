"""The raw files on the Hugging Face Hub, or on the mirror that HF_ENDPOINT names."""

import os

import requests

from algoperf.data.downloads import RemoteFile, get
from algoperf.errors import InputError

_DATASET, _SAMPLE = "datasets/HuggingFaceFW/fineweb-edu", "sample/10BT"


def _url(path: str) -> str:
    return f"{(os.environ.get('HF_ENDPOINT') or 'https://huggingface.co').rstrip('/')}/{path}"


def tokenizer_file() -> RemoteFile:
    return RemoteFile(
        _url("openai-community/gpt2/resolve/main/tokenizer.json"),
        1_355_256,
        "8414cab924d8b9b33013f0d221c5862f365ee9be39c5c2bfae8a5a9e970478a6",
    )


def parquet_files() -> list[RemoteFile]:
    """With the sizes and checksums that the Hub lists."""
    url = _url(f"api/{_DATASET}/tree/main/{_SAMPLE}")
    try:
        with get(url) as reply:
            entries = reply.json()
        listed = [
            RemoteFile(
                _url(f"{_DATASET}/resolve/main/{entry['path']}"),
                int(entry["lfs"]["size"]),
                entry["lfs"]["oid"],
            )
            for entry in entries
            if entry["path"].endswith(".parquet")
        ]
        if not listed:
            raise ValueError("it names no Parquet file")
    except (requests.RequestException, LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"Cannot list {url}: {error}. Run the command again. Or fetch {_SAMPLE} elsewhere, "
            "and give its folder to `algoperf data prepare --archives`."
        ) from None
    return listed
