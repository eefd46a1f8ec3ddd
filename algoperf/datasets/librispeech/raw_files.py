"""LibriSpeech as it is published: FLAC files and transcripts, by chapter, packed or not."""

import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from algoperf.data.archives import read_tar, read_unpacked
from algoperf.data.downloads import RemoteFile
from algoperf.errors import InputError

SAMPLE_RATE = 16_000
SUBSETS = {
    "train": {"train-clean-100": 28_539, "train-clean-360": 104_014, "train-other-500": 148_688},
    "validation": {"dev-clean": 2_703, "dev-other": 2_864},
    "test": {"test-clean": 2_620},
}
"""Each split's subsets, in order, with their numbers of utterances."""
SUBSET_NAMES = [subset for subsets in SUBSETS.values() for subset in subsets]

_ARCHIVES = {
    "train-clean-100": (
        6_387_309_499,
        "d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2",
    ),
    "train-clean-360": (
        23_049_477_885,
        "146a56496217e96c14334a160df97fffedd6e0a04e66b9c5af0d40be3c792ecf",
    ),
    "train-other-500": (
        30_593_501_606,
        "ddb22f27f96ec163645d53215559df6aa36515f26e01dd70798188350adcb6d2",
    ),
    "dev-clean": (337_926_286, "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3"),
    "dev-other": (314_305_928, "12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365"),
    "test-clean": (346_663_984, "39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23"),
}
_URL = "https://www.openslr.org/resources/12/{}.tar.gz"
SOURCES = tuple(RemoteFile(_URL.format(name), *facts) for name, facts in _ARCHIVES.items())

_AUDIO, _TRANSCRIPT = ".flac", ".trans.txt"
_TEXT = re.compile(r"[A-Z' ]+")
_SMOKE_WORDS = ("A", "BE", "CAT", "DOG", "I'M", "ON", "RUN", "THE")
_SMOKE_CHAPTERS = {"train-clean-100": 4, "dev-clean": 1, "dev-other": 1, "test-clean": 1}
_SMOKE_UTTERANCES_PER_CHAPTER = 7
_MAX_FILE_BYTES = 2**26
_MAX_CHAPTER_BYTES = 2**30
_MAX_ARCHIVE_BYTES = 2**37


class Chapter(NamedTuple):
    folder: Path
    """For a chapter in an archive, this is the archive's path joined with its own."""
    contents: dict[str, bytes]

    def transcripts(self) -> dict[str, str]:
        """Maps each audio file's name to its text, and checks that the two pair up."""
        path = self.folder / f"{self.folder.parent.name}-{self.folder.name}{_TRANSCRIPT}"
        if path.name not in self.contents:
            raise InputError(f"The transcript {path} is missing. Put it beside its FLAC files.")
        try:
            lines = self.contents[path.name].decode("utf-8-sig").splitlines()
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        texts: dict[str, str] = {}
        for number, line in enumerate(lines, 1):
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
        if untranscribed := {name for name in self.contents if name.endswith(_AUDIO)} - set(texts):
            raise InputError(
                f"{self.folder / min(untranscribed)} has no line in {path.name}. Add one, or "
                "remove the file."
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


def _locate(raw: Path, subset: str) -> Path | None:
    """Finds the subset's archive, or else its folder."""
    if (archive := raw / f"{subset}.tar.gz").is_file():
        return archive
    return next(
        (path for path in (raw / "LibriSpeech" / subset, raw / subset) if path.is_dir()), None
    )


def locate_subsets(raw: Path) -> dict[str, Path]:
    sources = {name: path for name in SUBSET_NAMES if (path := _locate(raw, name))}
    for split, subsets in SUBSETS.items():
        if sources.keys().isdisjoint(subsets):
            first = next(iter(subsets))
            raise InputError(
                f"--archives: {raw} has no {split} data. Add {first}.tar.gz, or the folder "
                f"LibriSpeech/{first}."
            )
    return sources


def unpacked(raw: Path) -> Iterator[Path]:
    for subset in SUBSET_NAMES:
        if (source := _locate(raw, subset)) and source.is_dir():
            yield from _files_in(source)


def chapters(source: Path) -> Iterator[Chapter]:
    """Reads the chapters of one subset, one at a time."""
    if source.is_dir():
        contents = ((path, read_unpacked(path, _MAX_FILE_BYTES)) for path in _files_in(source))
    else:
        members = read_tar(source, _MAX_FILE_BYTES, _MAX_ARCHIVE_BYTES)
        contents = ((source / name, data) for name, data in members if _is_wanted(name.name))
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


def _is_wanted(name: str) -> bool:
    # macOS adds a hidden ._name beside each file that it copies.
    return name.endswith((_AUDIO, _TRANSCRIPT)) and not name.startswith(".")


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*/*/*") if _is_wanted(path.name))


def generate(raw: Path) -> None:
    """A tone for each word, in noise."""
    import soundfile

    generator = np.random.default_rng(0)
    time = np.arange(int(0.3 * SAMPLE_RATE)) / SAMPLE_RATE
    chapters = [subset for subset, count in _SMOKE_CHAPTERS.items() for _ in range(count)]
    for speaker, subset in enumerate(chapters, 1):
        (folder := raw / "LibriSpeech" / subset / str(speaker) / "1").mkdir(parents=True)
        lines = []
        for number in range(_SMOKE_UTTERANCES_PER_CHAPTER):
            words = generator.integers(len(_SMOKE_WORDS), size=generator.integers(1, 4))
            tones = np.sin(2 * np.pi * np.outer(400 * (1 + words), time)).reshape(-1)
            audio = 4000 * tones + generator.normal(0, 100, len(tones))
            utterance = f"{speaker}-1-{number:04}"
            soundfile.write(folder / f"{utterance}.flac", audio.astype(np.int16), SAMPLE_RATE)
            lines.append(" ".join([utterance, *(_SMOKE_WORDS[word] for word in words)]) + "\n")
        (folder / f"{speaker}-1.trans.txt").write_text("".join(lines))
