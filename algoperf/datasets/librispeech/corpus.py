"""LibriSpeech as it is published: FLAC files and transcripts, by chapter, packed or not."""

import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from algoperf import files
from algoperf.data.archives import read_tar
from algoperf.errors import InputError
from algoperf.workloads.librispeech.features import SAMPLE_RATE

SUBSETS = {
    "train": {"train-clean-100": 28_539, "train-clean-360": 104_014, "train-other-500": 148_688},
    "validation": {"dev-clean": 2_703, "dev-other": 2_864},
    "test": {"test-clean": 2_620},
}
"""Each split's subsets, in order, with their numbers of utterances."""
SUBSET_NAMES = [subset for subsets in SUBSETS.values() for subset in subsets]

_AUDIO, _TRANSCRIPT = ".flac", ".trans.txt"
_TEXT = re.compile(r"[A-Z' ]+")
_MAX_FILE_BYTES = 2**26
_MAX_CHAPTER_BYTES = 2**30
_MAX_ARCHIVE_BYTES = 2**37


class Chapter(NamedTuple):
    folder: Path
    """For one in an archive, the archive's path and then its own."""
    contents: dict[str, bytes]

    def audio_names(self) -> list[str]:
        return sorted(name for name in self.contents if name.endswith(_AUDIO))

    def transcripts(self) -> dict[str, str]:
        """By the name of the audio file. There is one for each file, and no more."""
        path = self.folder / f"{self.folder.parent.name}-{self.folder.name}{_TRANSCRIPT}"
        if path.name not in self.contents:
            raise InputError(f"The transcript {path} is missing. Put it beside its FLAC files.")
        texts: dict[str, str] = {}
        for number, line in enumerate(files.decode(self.contents[path.name], path).split("\n"), 1):
            if not line.strip():
                continue
            utterance, *rest = line.strip().split(maxsplit=1)
            name, text = utterance + _AUDIO, "".join(rest)
            if not _TEXT.fullmatch(text):
                problem = "write an id, a space, and then only A-Z, apostrophes and spaces"
            elif name not in self.contents:
                problem = f"{name} is missing. Put it back, or remove the line"
            elif name in texts:
                problem = f"{utterance} has a line already. Remove one"
            else:
                texts[name] = text
                continue
            raise InputError(f"{path}, line {number}: {problem}.")
        if untranscribed := [name for name in self.audio_names() if name not in texts]:
            raise InputError(
                f"{self.folder / untranscribed[0]} has no line in {path.name}. Add one, or remove "
                "the file."
            )
        return dict(sorted(texts.items()))

    def samples(self, name: str, most: int) -> np.ndarray | None:
        """One file's 16-bit values, unless there are more than `most`."""
        import soundfile

        path = self.folder / name
        try:
            with soundfile.SoundFile(io.BytesIO(self.contents[name])) as sound:
                found = sound.samplerate, sound.channels, sound.subtype
                if found != (SAMPLE_RATE, 1, "PCM_16"):
                    raise InputError(
                        f"{path} has {found[0]:,} Hz, {found[1]} channel(s) and {found[2]}, not "
                        f"{SAMPLE_RATE:,} Hz, 1 and PCM_16. Convert it."
                    )
                stated, samples = sound.frames, sound.read(most + 1, dtype="int16")
            if len(samples) < min(stated, most + 1) or not len(samples):
                raise EOFError(f"it ends after {len(samples):,} samples")
        except (soundfile.LibsndfileError, EOFError) as error:
            problem = getattr(error, "error_string", str(error)).removeprefix("Error : ")
            raise InputError(
                f"{path} is damaged ({problem.rstrip('.')}). Replace it with a whole copy."
            ) from None
        return samples if len(samples) <= most else None


def locate(raw: Path, subset: str) -> Path | None:
    """Its archive, or else its folder."""
    if (archive := raw / f"{subset}.tar.gz").is_file():
        return archive
    return next(
        (path for path in (raw / "LibriSpeech" / subset, raw / subset) if path.is_dir()), None
    )


def unpacked_files(raw: Path) -> Iterator[Path]:
    for subset in SUBSET_NAMES:
        if (source := locate(raw, subset)) and source.is_dir():
            yield from _files_in(source)


def chapters(source: Path) -> Iterator[Chapter]:
    """Those of one subset, read one at a time."""
    if source.is_dir():
        contents = ((path, _read(path)) for path in _files_in(source))
    else:
        members = read_tar(source, _MAX_FILE_BYTES, _MAX_ARCHIVE_BYTES)
        contents = ((source / name, data) for name, data in members if _counts(name.name))
    seen = set()
    for folder, group in itertools.groupby(contents, lambda entry: entry[0].parent):
        if folder.parts[-2:] in seen:
            raise InputError(f"{folder} is in the archive twice. Unpack it, and give the folder.")
        seen.add(folder.parts[-2:])
        chapter, size = Chapter(folder, {}), 0
        for path, data in group:
            chapter.contents[path.name] = data
            if (size := size + len(data)) > _MAX_CHAPTER_BYTES:
                raise InputError(f"{folder} holds over {_MAX_CHAPTER_BYTES:,} bytes. Divide it.")
        yield chapter


def _counts(name: str) -> bool:
    # macOS adds a hidden ._name beside each file that it copies.
    return name.endswith((_AUDIO, _TRANSCRIPT)) and not name.startswith(".")


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*/*/*") if _counts(path.name))


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than {_MAX_FILE_BYTES:,} bytes. Wrong file?")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
