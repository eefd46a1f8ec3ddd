"""Our parsers, on damaged copies of sound input. Each either reads it or gives a clear refusal.

For a longer search: FUZZ_ROUNDS=5000 pytest tests/e2e/test_fuzzing.py
"""

import contextlib
import gzip
import io
import itertools
import os
import random
import struct
import tarfile
import zipfile

import google_crc32c
import pytest
from support import ROOT

from algoperf import InputError, files
from algoperf.cli import flags
from algoperf.comparison.study_file import with_study_file
from algoperf.data import archives, tfrecord
from algoperf.datasets.criteo1tb import parsing
from algoperf.datasets.mnist import raw_files as mnist
from algoperf.definitions import load_definition
from algoperf.harness.settings import RunSettings
from algoperf.runlog.curves import read_curve
from algoperf.tuning import search_space

TROUBLE = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"#&'*,-.09:;=[]{}~\x7f\x80\xff"),
    *(b"1e999", b"-1", b"nan", b"null", b"true", b"!!int ", b"9" * 5000, b"[" * 2000, b"\\ud800"),
    *("\N{SUPERSCRIPT TWO}".encode(), "\ufeff".encode(), b"\xff" * 10, b"? ", b"~x/"),
]
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 100))


def edits():
    """For each round, where to cut, how much, and what to put there."""
    draw = random.Random(0)
    for _ in range(ROUNDS):
        yield [
            (draw.randrange(10**6), draw.randrange(13), draw.choice([b"", *TROUBLE]))
            for _ in range(draw.randint(1, 3))
        ]


def damaged(content, changes):
    for place, length, inserted in changes:
        start = place % (len(content) + 1)
        content = content[:start] + inserted + content[start + length :]
    return content


def overwritten(content, changes):
    """Damage that moves nothing, and so gets past an archive's offsets."""
    return damaged(content, [(place, len(new[:8]), new[:8]) for place, _, new in changes])


def checksum(content):
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def field(number, content):
    return bytes([8 * number + 2, len(content)]) + content


def as_record(payload):
    length = struct.pack("<Q", len(payload))
    return length + checksum(length) + payload + checksum(payload)


def as_tar(mode):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("ü" * 60 + "/a.txt")
        member.size = 5
        archive.addfile(member, io.BytesIO(b"hello"))
    plain = content.getvalue()[:3072]
    return gzip.compress(plain, mtime=0) if mode == "gz" else plain


def as_zip():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("a.txt"), b"hello\n" * 9, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def read_records(path):
    return list(tfrecord.read(path, lambda record, _: tfrecord.decode(record)))


def read_example(path):
    path.write_bytes(as_record(path.read_bytes()))
    return read_records(path)


def read_own_definition(path):
    path.with_name("spirals.py").touch()
    return load_definition(path, "mini")


def read_tar(path):
    return list(archives.read_tar(path, 10**6, 10**7))


FEATURES = [(b"a", 1, b"text"), (b"b", 2, bytes(8)), (b"c", 3, b"\x01\xff\x01")]
EXAMPLE = field(
    1,
    b"".join(
        field(1, field(1, name) + field(2, field(kind, field(1, value))))
        for name, kind, value in FEATURES
    ),
)
PARSERS = {
    "ranges": (
        (ROOT / "submissions/adamw/tuning_search_space.json").read_bytes(),
        lambda path: search_space.draw_points(search_space.read_search_space(path), 2, 0),
    ),
    "points": (b'[{"lr": 0.1, "a": "1e-3"}, {"lr": 2, "a": true}]', search_space.read_search_space),
    "hparams": (
        b"lr=1e-3,betas=(0.9,0.99),kind='a',on=true",
        lambda path: search_space.read_point(files.read_text(path)),
    ),
    "definition": ((ROOT / "examples/spirals/definition.yaml").read_bytes(), read_own_definition),
    "variant": (
        b"base: ogbg\nstep_hint: 5\nscales:\n  mini:\n    model: {hidden_dims: [4, 4]}\n",
        lambda path: load_definition(path, "mini"),
    ),
    "study": (
        b"algorithms: [nadamw, a=b.py]\nsearch_spaces:\n  a: c.json\ntrials: 2\ndata_dir: d\n",
        lambda path: with_study_file([str(path)], {}),
    ),
    "flags": (
        b"--workload=mnist\n# no\n--rng_seed=3\n--noprofile\n--max_epochs=0.5\n",
        lambda path: flags.parse(RunSettings, [f"--flagfile={path}"]),
    ),
    "evals": (
        b"global_step,score,examples,validation/wer\n1,0.5,8,0.9\n20,1.25,160,0.25\n",
        lambda path: read_curve(path, "wer", []),
    ),
    "clicks": (
        b"\t".join([b"1", *[b"12"] * 13, *[b"0a1b2c3d"] * 26]) + b"\n",
        lambda path: parsing.parse(archives.with_line_feeds(path.read_bytes()), path, 1),
    ),
    "idx": (struct.pack(">4BI", 0, 0, 8, 1, 3) + bytes(3), lambda path: mnist._read_idx(path, ())),
    "records": (as_record(EXAMPLE) * 2, read_records),
    "example": (EXAMPLE, read_example),
    "tar": (as_tar("plain"), read_tar),
    "tar.gz": (as_tar("gz"), read_tar),
    "zip": (as_zip(), lambda path: archives.read_unpacked(path, 10**6, "a.txt")),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "input.yaml"


@pytest.mark.parametrize("name", PARSERS)
def test_the_sound_input_is_read(path, name):
    content, read = PARSERS[name]
    path.write_bytes(content)
    assert len(str(read(path))) > 2


@pytest.mark.parametrize("name", PARSERS)
def test_damage_gives_no_traceback(path, name):
    content, read = PARSERS[name]
    for changes, spoil in zip(edits(), itertools.cycle([damaged, overwritten])):
        path.write_bytes(spoil(content, changes))
        with contextlib.suppress(InputError):
            read(path)


@pytest.mark.parametrize("name", ["records", "tar.gz", "zip"])
def test_damage_under_a_checksum_changes_no_content(path, name):
    content, read = PARSERS[name]
    path.write_bytes(content)
    sound = read(path)
    for changes in edits():
        path.write_bytes(overwritten(content, changes))
        with contextlib.suppress(InputError):
            assert read(path) == sound


@pytest.mark.parametrize(
    ("name", "content"),
    [("hparams", b"~nobody_at_all/x"), ("flags", b"--" + b"x" * 5000)],
    ids=["no such user", "long flag"],
)
def test_what_a_longer_search_found_is_refused(path, name, content):
    path.write_bytes(content)
    with pytest.raises(InputError):
        PARSERS[name][1](path)
