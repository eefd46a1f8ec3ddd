"""`algoperf data prepare librispeech`, folders that the reference prepared, and the mini data."""

import shutil
import tarfile

import numpy as np
import pytest
import soundfile
from speech_support import CONFORMER
from support import DATA_DIR, read_json

import algoperf
from algoperf import InputError, workloads
from algoperf.cli.main import main
from algoperf.data import store, stream
from algoperf.datasets.librispeech import layout, tokenizer
from algoperf.datasets.librispeech.preparation import DATASETS
from algoperf.definitions import load_definition

LAST_CHAPTER = "LibriSpeech/test-clean/7/1"
SPLITS = {"train": ["train-clean-100"], "validation": ["dev-clean", "dev-other"]}
SPLITS |= {"test": ["test-clean"]}


@pytest.fixture
def raw(tmp_path):
    """Generated utterances, in the published layout."""
    DATASETS["smoke"].generate(tmp_path / "raw")
    return tmp_path / "raw"


def prepare(raw, *flags, data_dir="data"):
    folders = f"--archives={raw}", f"--data_dir={raw.parent / data_dir}"
    return main(["data", "prepare", "librispeech", *folders, *flags])


def opened(data_dir, tokenizer_path=None, scale="full", **overrides):
    definition = load_definition(CONFORMER, scale, overrides=overrides)
    prepared = workloads.find_data(definition, store.Locations(data_dir, None, tokenizer_path))
    return prepared, workloads.open_data(definition, prepared)


def utterances_in(raw, subset):
    for path in sorted((raw / "LibriSpeech" / subset).glob("*/*/*.trans.txt")):
        for line in path.read_text().splitlines():
            name, text = line.split(maxsplit=1)
            yield name, soundfile.read(path.with_name(f"{name}.flac"), dtype="int16")[0], text


def whole(data, split):
    return data.load(split, np.arange(data.examples[split]), None)


def test_batches_hold_the_recordings_and_their_tokens(raw, capsys):
    assert prepare(raw) == 0
    said = capsys.readouterr().out
    assert "28 train, 14 validation, 7 test" in said and "unofficial" in said
    prepared, data = opened(raw.parent / "data")
    words = tokenizer.Tokenizer(prepared.folder / "spm_model.vocab")
    batch = whole(data, "validation")
    (audio, audio_paddings), (tokens, token_paddings) = batch["inputs"], batch["targets"]
    assert (list(batch), audio.shape, tokens.shape) == (
        ["inputs", "targets"],
        (14, 320_000),
        (14, 256),
    )
    assert {each.dtype.name for pair in batch.values() for each in pair} == {"float32"}
    assert not (audio * audio_paddings).any() and not (tokens * token_paddings).any()
    expected = [each for subset in SPLITS["validation"] for each in utterances_in(raw, subset)]
    for row, (_, samples, text) in enumerate(expected):
        assert np.array_equal(audio[row, audio_paddings[row] == 0], samples)
        ids = tokens[row, token_paddings[row] == 0].astype(int).tolist()
        assert words.decode(ids) == text and ids[-1] == 2 and min(ids[:-1]) > 2
    assert {np.load(path).dtype.name for path in prepared.folder.glob("*/*.npy")} == {"int16"}


def test_the_first_format_of_a_split_still_opens(tmp_path):
    (tmp_path / "part").mkdir()
    np.save(tmp_path / "part/audio.npy", np.int16([9, -32768, 32767, 9]))
    index = "utterance\tpart\tstart\tsamples\ttext\n1-1-0000\tpart\t1\t2\tI'M ON\n"
    (tmp_path / "test.tsv").write_text(index)
    audio, words = layout.Recordings(tmp_path, "test", str.split)[0]
    assert (list(audio), words) == ([-32768, 32767], ["I'M", "ON"])


def test_archives_give_what_their_folders_do(raw, capsys):
    (packed := raw.with_name("packed")).mkdir()
    for folder in (raw / "LibriSpeech").iterdir():
        with tarfile.open(packed / f"{folder.name}.tar.gz", "w:gz") as archive:
            archive.add(folder, f"LibriSpeech/{folder.name}")
    assert prepare(packed, data_dir="from_archives") == 2
    assert "--allow_other_data" in capsys.readouterr().err
    assert prepare(packed, "--allow_other_data", data_dir="from_archives") == prepare(raw) == 0
    first, second = (opened(raw.parent / name)[0] for name in ("from_archives", "data"))
    assert first.fingerprint == second.fingerprint


def test_long_utterances_are_left_out(raw):
    folder, lines = raw / LAST_CHAPTER, []
    shutil.rmtree(folder)
    folder.mkdir()
    for number, (samples, letters) in enumerate([(320_000, 256), (320_001, 1), (999, 257)]):
        soundfile.write(folder / f"7-1-{number}.flac", np.ones(samples, np.int16), 16_000)
        lines.append(f"7-1-{number} {('THE ' * 65)[: letters - 1]}A\n")
    (folder / "7-1.trans.txt").write_text("".join(lines))
    assert prepare(raw) == 0
    _, paddings = whole(opened(raw.parent / "data")[1], "test")["inputs"]
    assert paddings.shape == (1, 320_000) and not paddings.any()


def rewrite(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


FLAC, TRANSCRIPT = "7-1-0003.flac", "7-1.trans.txt"
FAULTS = {
    "truncated": (FLAC, rewrite(lambda content: content[: len(content) // 2]), "is damaged"),
    "last bytes cut": (FLAC, rewrite(lambda content: content[:-3]), "is damaged"),
    "empty": (FLAC, rewrite(lambda content: b""), "is damaged"),
    "8 kHz": (FLAC, lambda path: soundfile.write(path, np.zeros(800), 8000), "8,000 Hz"),
    "stereo": (FLAC, lambda path: soundfile.write(path, np.zeros((800, 2)), 16_000), "2 channel"),
    "no transcript": (TRANSCRIPT, lambda path: path.unlink(), "is missing"),
    "no line": (TRANSCRIPT, rewrite(lambda text: text.partition(b"\n")[2]), "0000.flac has no"),
    "lower case": (TRANSCRIPT, rewrite(bytes.lower), "line 1"),
    "a line twice": (TRANSCRIPT, rewrite(lambda text: text * 2), "line 8"),
    "no audio": (FLAC, lambda path: path.unlink(), "line 4"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_file_is_named_and_finished_work_is_kept(raw, fault, capsys):
    name, damage, problem = FAULTS[fault]
    path = raw / LAST_CHAPTER / name
    sound = path.read_bytes()
    damage(path)
    assert prepare(raw) == 2
    message = capsys.readouterr().err
    assert all(part in message for part in (str(path.parent), name, problem, "is kept"))
    with pytest.raises(InputError, match="not prepared"):
        opened(raw.parent / "data")

    def written():
        paths = (raw.parent / "data").rglob("audio.npy")
        return {path.parent.name: path.stat().st_mtime_ns for path in paths}

    kept = written()
    path.write_bytes(sound)
    assert prepare(raw) == 0
    assert len(kept) == 6 and kept.items() < written().items()


def test_a_transcript_saved_on_windows_reads_the_same(raw):
    assert prepare(raw) == 0
    rewrite(lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b" \r\n\r\n"))(
        raw / LAST_CHAPTER / TRANSCRIPT
    )
    assert prepare(raw, data_dir="other") == 0
    assert len({opened(raw.parent / name)[0].fingerprint for name in ("data", "other")}) == 1


def test_a_missing_split_is_named(raw, capsys):
    shutil.rmtree(raw / "LibriSpeech/test-clean")
    assert prepare(raw) == 2 and "test-clean.tar.gz" in capsys.readouterr().err


@pytest.fixture
def reference(raw):
    """The same data, as the benchmark's own set-up leaves it."""
    assert prepare(raw) == 0
    (folder := raw.parent / "theirs/librispeech").mkdir(parents=True)
    shutil.copy(DATASETS["full"].folder(raw.parent / "data") / "spm_model.vocab", folder)
    words = tokenizer.Tokenizer(folder / "spm_model.vocab")
    for subset in (subset for subsets in SPLITS.values() for subset in subsets):
        (folder / subset).mkdir()
        lines = [",id\n"]
        for number, (name, samples, text) in enumerate(utterances_in(raw, subset)):
            np.save(folder / subset / f"{name}_audio.npy", samples.astype(np.int64))
            np.save(folder / subset / f"{name}_targets.npy", np.int32(words.encode(text)))
            lines.append(f"{number},{name}\n")
        (folder / f"{subset}.csv").write_text("".join(lines))
    return folder


def run_on(data_dir, tmp_path, **flags):
    small = {"model.width": 8, "model.blocks": 1, "data.input_length": 16_000}
    small |= {"baseline_batch_size": 4, "eval_batch_size": 7}
    return algoperf.run(
        framework="pytorch",
        workload=CONFORMER,
        config=[f"{field}={value}" for field, value in small.items()],
        data_dir=data_dir,
        experiment_dir=tmp_path / "experiments",
        **flags,
    )


def test_a_folder_that_the_reference_prepared_is_read_in_place(reference, tmp_path):
    before = sorted(reference.parent.rglob("*"))
    _, ours = opened(tmp_path / "data")
    for data_dir in (reference, reference.parent):
        _, theirs = opened(data_dir)
        for split in SPLITS:
            np.testing.assert_equal(whole(theirs, split), whole(ours, split))
    (result,) = run_on(reference, tmp_path, max_global_steps=1)
    assert (result.error, result.global_step) == (None, 1)
    reasons = read_json(result.folder / "meta_data_0.json")["unofficial_because"]
    assert "fewer examples than the definition states" in reasons
    assert main(["data", "prepare", "librispeech", f"--data_dir={reference}"]) == 0
    assert sorted(reference.parent.rglob("*")) == before


def test_a_missing_tokenizer_fails_at_the_start(reference, tmp_path):
    moved = (reference / "spm_model.vocab").rename(tmp_path / "moved.vocab")
    with pytest.raises(InputError, match=r"spm_model\.vocab.*--librispeech_tokenizer_vocab_path"):
        run_on(reference, tmp_path)
    assert not (tmp_path / "experiments").exists()
    (result,) = run_on(
        reference, tmp_path, librispeech_tokenizer_vocab_path=moved, max_global_steps=1
    )
    assert result.error is None


def test_tokens_are_never_read_with_another_tokenizer(reference, tmp_path):
    other = tmp_path / "other.vocab"
    other.write_text("<unk>\t0\n")
    with pytest.raises(InputError, match="not a SentencePiece model"):
        opened(reference, other)
    other.write_bytes(tokenizer.train(["A BE CAT DOG I'M ON RUN THE"], 20))
    with pytest.raises(InputError, match="has other pieces"):
        opened(reference, other)
    # Our own folder holds text, so any tokenizer suits it, but results do not mix.
    own, changed = (opened(tmp_path / "data", path) for path in (None, other))
    assert own[0].fingerprint != changed[0].fingerprint
    assert whole(changed[1], "train")["targets"][0].max() < 20


def test_damage_in_the_references_folder_is_named(reference):
    path = reference / "test-clean/7-1-0003_audio.npy"
    rewrite(lambda content: content[:999])(path)
    with pytest.raises(InputError, match=f"{path} is damaged"):
        whole(opened(reference)[1], "test")
    path.unlink()
    with pytest.raises(InputError, match=f"{path} is listed, but missing"):
        opened(reference)


def test_full_scale_epochs_are_shuffled_and_drop_their_last_partial_batch(raw):
    assert prepare(raw) == 0
    order = opened(raw.parent / "data")[1].train_order(8, seed=0)
    first, second = (np.concatenate([order[at + step] for step in range(3)]) for at in (0, 3))
    assert len(set(first)) == len(set(second)) == 24 and set(first) != set(second)


def test_the_mini_splits_share_no_recording_and_every_string_can_be_aligned():
    prepared, data = opened(DATA_DIR, scale="mini")
    used = [set(np.load(prepared.folder / f"{split}.npy").flat) - {-1} for split in SPLITS]
    assert sum(map(len, used)) == len(set.union(*used)) > 2900
    for split in SPLITS:
        for job in data.eval_batches(split, 128, 0, stream.Shard()):
            assert job().context([3, 12, 2]) == "ZERO NINE"
        batch = whole(data, split)
        tokens, token_paddings = batch["targets"]
        frames = (batch["inputs"][1][:, ::4] == 0).sum(axis=1)
        repeats = ((np.diff(tokens) == 0) & (token_paddings[:, 1:] == 0)).sum(axis=1)
        assert (frames >= (token_paddings == 0).sum(axis=1) + repeats).all()
