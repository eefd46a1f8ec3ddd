"""Downloads from a server on loopback, and the store of prepared data."""

import dataclasses
import gzip
import io
import json
import lzma
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile

import numpy as np
import pytest

# ruff: noqa: F811
from file_server import CONTENT, server  # noqa: F401
from support import environment, is_running, shared, wait_until

import algoperf
from algoperf import InputError
from algoperf.cli.main import main
from algoperf.data import builder, downloads, store
from algoperf.data.archives import extract, read_arrays, read_tar, read_unpacked
from algoperf.data.builder import Part, stamp_of
from algoperf.datasets import labelled_images
from algoperf.errors import StorageError
from algoperf.workloads.mnist import DATASETS

CHUNK = 2**16


def test_a_dropped_connection_goes_on_where_it_was(server, tmp_path):
    server.limit = 2 * CHUNK
    for _ in range(2):
        assert downloads.download(server.remote("file", CONTENT), tmp_path).read_bytes() == CONTENT
    assert server.starts == [0, 2 * CHUNK, 4 * CHUNK]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_later_command_goes_on_from_the_partial_file(server, tmp_path, ranges):
    (tmp_path / "file.partial").write_bytes(CONTENT[:100_000])
    server.ranges = ranges
    assert downloads.download(server.remote("file", CONTENT), tmp_path).read_bytes() == CONTENT
    assert server.starts == [100_000]


def test_a_busy_server_is_asked_again_ever_more_slowly_or_when_it_says(server, tmp_path):
    server.replies = [(500,), (502,), (503,), (504,), (429, {"Retry-After": 37})]
    assert downloads.download(server.remote("file", CONTENT), tmp_path).read_bytes() == CONTENT
    assert server.waits == [1, 2, 4, 37]


def test_a_server_that_stays_down_is_named_and_the_bytes_are_kept(server, tmp_path):
    (tmp_path / "file.partial").write_bytes(CONTENT[:1000])
    server.replies = [(503,)] * 100
    with pytest.raises(InputError, match=r"503.*go on from byte 1,000"):
        downloads.download(server.remote("file", CONTENT), tmp_path)
    assert (tmp_path / "file.partial").read_bytes() == CONTENT[:1000]


def test_a_link_that_has_expired_is_replaced(server, tmp_path):
    server.limit, server.expire = 2 * CHUNK, [False, True, False, True, True, False]
    fetched = downloads.download(server.remote("signed/file", CONTENT), tmp_path)
    assert fetched.read_bytes() == CONTENT
    assert server.starts == [0, 2 * CHUNK, 4 * CHUNK] and len(server.links) == 6


def test_a_page_of_apology_does_not_get_into_the_file(server, tmp_path):
    server.replies = [(200, {}, b"<html>Back soon</html>")]
    assert downloads.download(server.remote("file", CONTENT), tmp_path).read_bytes() == CONTENT


def test_a_download_that_stalls_gives_up_and_keeps_its_bytes(server, tmp_path):
    server.limit, server.ranges = CHUNK, False
    with pytest.raises(InputError, match="go on from byte 65,536"):
        downloads.download(server.remote("file", CONTENT), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["file.partial"]


@pytest.mark.parametrize(("name", "message"), [("file", "has SHA-256"), ("absent", "404")])
def test_a_wrong_file_is_not_kept(server, tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        downloads.download(server.remote(name, CONTENT[::-1]), tmp_path)
    assert not (tmp_path / name).exists()


def test_a_wheel_comes_through_pip_and_is_never_installed(tmp_path, monkeypatch):
    path = tmp_path / "only_data-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(
            "only_data-1.0.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: only_data\nVersion: 1.0",
        )
        wheel.writestr("only_data-1.0.dist-info/WHEEL", "Wheel-Version: 1.0")
        wheel.writestr("../only_data/table.gz", gzip.compress(b"1,2"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    source = downloads.Wheel(path.name, 1, downloads.sha256(path))
    fetched = downloads.download(source, tmp_path / "downloads")
    assert read_unpacked(fetched, 3, "../only_data/table.gz") == b"1,2"
    assert set(tmp_path.rglob("*")) == {path, fetched.parent, fetched}
    with pytest.raises(InputError, match=r"pip could not download.*--archives"):
        downloads.download(
            dataclasses.replace(source, name="only_data-2-py3-none-any.whl"), tmp_path / "b"
        )


def test_unpacking_stops_at_its_limit(tmp_path):
    (tmp_path / "large.gz").write_bytes(gzip.compress(bytes(10**6)))
    with pytest.raises(InputError, match="more than 1,000 bytes"):
        read_unpacked(tmp_path / "large.gz", 1000)


def test_arrays_in_an_archive_within_an_archive_have_the_limit_too(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.whl", "w") as wheel, wheel.open("b.npz", "w") as npz:
        np.savez_compressed(npz, zeros=np.zeros(10**5), few=np.arange(3), objects=np.array([{}]))
    assert path.stat().st_size < 10**4
    assert read_arrays(path, 10**6, "b.npz", ["few"])[0].tolist() == [0, 1, 2]
    with pytest.raises(InputError, match="more than 10,000 bytes"):
        read_arrays(path, 10**4, "b.npz", ["few"])
    for name in ("absent", "objects"):
        with pytest.raises(InputError, match="is damaged"):
            read_arrays(path, 10**6, "b.npz", [name])


def tar(*members):
    """From (name, content), or from headers."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
            else:
                header = tarfile.TarInfo(member[0])
                header.size = len(member[1])
                archive.addfile(header, io.BytesIO(member[1]))
    return packed.getvalue()


def special(kind):
    header = tarfile.TarInfo("odd")
    header.type, header.linkname = kind, "a"
    return header


def unpack(path, content):
    path.write_bytes(content)
    return [(str(name), data) for name, data in read_tar(path, 10**6, 2 * 10**6)]


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress])
def test_a_tar_is_read_in_order_and_may_hold_another(tmp_path, compress):
    inner, long_name = tar(("c", b"3")), "é" * 200
    content = tar(("./b/a", CONTENT), special(tarfile.DIRTYPE), (long_name, inner))
    assert unpack(tmp_path / "a.tar", compress(content)) == [("b/a", CONTENT), (long_name, inner)]
    assert [data for _, data in read_tar(tmp_path / "a.tar" / "inner", 1, 1000, inner)] == [b"3"]


TWO_FILES = tar(("a", bytes(512)), ("b", CONTENT))
BAD_TARS = {
    "upwards": (tar(("a/../../b", b"")), "leads out of it"),
    "absolute": (tar(("/b", b"")), "leads out of it"),
    "link": (tar(special(tarfile.SYMTYPE)), "a link or a device"),
    "hard link": (tar(special(tarfile.LNKTYPE)), "a link or a device"),
    "sparse": (tar(special(tarfile.GNUTYPE_SPARSE)), "a sparse file"),
    "large file": (tar(("a", bytes(10**6 + 1))), "a.tar/a unpacks to more than 1,000,000"),
    "large sum": (tar(*[("a", bytes(10**6))] * 2), "a.tar unpacks to more than 2,000,000"),
    "large header": (tar(("a" * 2**21, b"")), "oversized header"),
    "cut between files": (TWO_FILES[:1024], "is damaged"),
    "cut in a header": (TWO_FILES[:1100], "is damaged"),
    "cut in a file": (TWO_FILES[:9000], "is damaged"),
    "garbled header": (TWO_FILES[:1024] + b"x" + TWO_FILES[1025:], "is damaged"),
    "cut gzip": (gzip.compress(TWO_FILES)[:-4], "is damaged"),
    "cut xz": (lzma.compress(TWO_FILES)[:-4], "is damaged"),
    "wrong CRC": (gzip.compress(TWO_FILES)[:-8] + bytes(8), "is damaged"),
    "web page": (b"<html>", "is damaged"),
    "empty": (b"", "is damaged"),
}


@pytest.mark.parametrize("fault", BAD_TARS)
def test_a_bad_tar_is_refused(tmp_path, fault):
    content, message = BAD_TARS[fault]
    with pytest.raises(InputError, match=message):
        unpack(tmp_path / "a.tar", content)


def test_extracting_passes_over_the_rest_but_counts_it(tmp_path):
    path, wanted = tmp_path / "a.tar", {"b": tmp_path / "b"}
    path.write_bytes(tar(special(tarfile.SYMTYPE), ("a", bytes(10**6)), ("b", b"mine")))
    extract(path, wanted, 4, 2 * 10**6)
    assert wanted["b"].read_bytes() == b"mine"
    with pytest.raises(InputError, match="more than 1,000,000"):
        extract(path, wanted, 4, 10**6)
    with pytest.raises(StorageError, match="Cannot write"):
        extract(path, {"b": tmp_path / "absent/b"}, 4, 2 * 10**6)


def test_a_data_worker_ends_with_its_owner_even_within_a_job(tmp_path):
    script = """
import os, threading, time
from algoperf.processes.pool import Pool

pool = Pool.of_size(1)
print(pool.call(os.getpid), file=open("worker", "w"), flush=True)
threading.Timer(0.2, os._exit, [0]).start()
pool.call(time.sleep, 60)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment(), check=True)
    wait_until(lambda: not is_running(int((tmp_path / "worker").read_text())), 10)


@pytest.fixture
def letters(tmp_path):
    """A set with a part for each text file, which notes in `made` the parts that it makes."""

    def part(path):
        def make(folder):
            made.append(path.stem)
            (folder / "upper").write_text(text := path.read_text().upper())
            if text == "STOP":
                raise KeyboardInterrupt
            if text == "BAD":
                raise InputError(f"{path} is bad.")
            return len(text)

        return Part(path.stem, stamp_of([path]), make)

    def build(work):
        (work.folder / f"note_{len(made)}").touch()
        return {"train": sum(work.make(map(part, sorted(work.raw.glob("*.txt")))))}

    made = []
    for name in "abc":
        (tmp_path / f"{name}.txt").write_text(name)
    source = downloads.GatedFile("letters.tar", 1, "0", "the desk")
    dataset = store.Dataset(
        name="letters",
        description="",
        credit="",
        disk_bytes=1,
        build=build,
        sources=(source,),
        unpacked=lambda raw: raw.glob("*.txt"),
    )
    return dataset, made


@pytest.mark.parametrize(("text", "error"), [("bad", InputError), ("stop", KeyboardInterrupt)])
def test_finished_parts_outlive_a_failure(letters, tmp_path, text, error):
    (dataset, made), data_dir = letters, tmp_path / "data"
    for name, content in {"d": "d", "e": "e", "f": text}.items():
        (tmp_path / f"{name}.txt").write_text(content)
    with pytest.raises(error, match=r"f.txt is bad. .* is kept" if error is InputError else None):
        store.prepare(dataset, data_dir, tmp_path)
    assert not dataset.is_prepared(data_dir)

    made.clear()
    (tmp_path / "b.txt").write_text("changed")
    (tmp_path / "c.txt").unlink()
    next(data_dir.rglob("d/upper")).write_text("")
    (tmp_path / "f.txt").write_text("f")
    made.append("second attempt")
    prepared = store.prepare(dataset, data_dir, tmp_path)
    assert sorted(made[1:]) == ["b", "d", "f"]
    assert prepared.examples == {"train": 11} and not prepared.expected_sources
    left = {path.name for path in prepared.folder.iterdir()}
    assert left == {*"abdef", "note_1", "manifest.json"}
    assert store.verify(dataset, data_dir) == prepared
    assert not list(data_dir.rglob("*.partial"))

    prepared.folder.with_name(".full.partial").mkdir()  # As after a kill just before the end.
    assert store.prepare(dataset, data_dir, tmp_path) == prepared
    assert not list(data_dir.rglob("*.partial"))

    (tmp_path / "g.txt").write_text("g")
    with pytest.raises(InputError, match="prepared from other files"):
        store.prepare(dataset, data_dir, tmp_path)


def test_parts_are_made_at_the_same_time(tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "worker_count", lambda: 3)
    meeting = threading.Barrier(3, timeout=30)
    parts = [Part(name, "", lambda _: meeting.wait()) for name in "abc"]
    assert sorted(builder.Builder(tmp_path, tmp_path).make(parts)) == [0, 1, 2]


def test_gated_data_says_where_to_register_and_a_full_disk_is_noticed_first(letters, tmp_path):
    dataset, _ = letters
    with pytest.raises(InputError, match=r"Register at the desk.*--archives"):
        store.prepare(dataset, tmp_path)
    with pytest.raises(InputError, match=r"needs 1.0 EB more"):
        store.prepare(dataclasses.replace(dataset, disk_bytes=10**18), tmp_path)
    with pytest.raises(InputError, match=r"lacks letters.tar"):
        store.prepare(dataset, tmp_path, tmp_path / "absent")


@pytest.fixture
def raw(tmp_path):
    (tmp_path / "raw").mkdir()
    DATASETS["smoke"].generate(tmp_path / "raw")
    return tmp_path / "raw"


def data_command(*words, data_dir):
    return main(["data", *map(str, words), f"--data_dir={data_dir}"])


def test_from_download_to_a_run(server, raw, flags, tmp_path, monkeypatch):
    server.files = {path.name: path.read_bytes() for path in raw.iterdir()}
    sources = tuple(server.remote(*entry) for entry in server.files.items())
    monkeypatch.setitem(DATASETS, "full", dataclasses.replace(DATASETS["full"], sources=sources))
    assert data_command("prepare", "mnist", data_dir=tmp_path) == 0
    (result,) = algoperf.run(**flags | {"scale": "full", "data_dir": tmp_path}, max_global_steps=1)
    assert result.provenance["unofficial_because"] == ["fewer examples than the definition states"]


def test_other_data_must_be_asked_for_and_is_marked(raw, flags, tmp_path, capsys):
    command = ("prepare", "mnist", f"--archives={raw}")
    assert data_command(*command, data_dir=tmp_path) == 2
    assert "--allow_other_data" in capsys.readouterr().err
    assert data_command(*command, "--allow_other_data", data_dir=tmp_path) == 0
    (result,) = algoperf.run(**flags | {"scale": "full", "data_dir": tmp_path}, max_global_steps=1)
    assert "not the published data" in result.provenance["unofficial_because"]
    with pytest.raises(InputError, match="prepared from other files"):
        store.prepare(DATASETS["full"], tmp_path)


def rewrite(change):
    return lambda content: gzip.compress(change(gzip.decompress(content)))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("train-images-idx3", lambda content: content[:-50], "is damaged"),
        ("train-images-idx3", rewrite(lambda content: content[:-1]), "should hold 188,160 bytes"),
        ("t10k-images-idx3", lambda _: b"<html>", "is not an IDX file"),
        (
            "t10k-labels-idx1",
            rewrite(lambda content: content[:-1] + b"\x0a"),
            "index 29: 10 is not",
        ),
    ],
)
def test_damaged_raw_files_are_named_and_leave_no_set(raw, tmp_path, name, damage, message):
    path = raw / f"{name}-ubyte.gz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        store.prepare(DATASETS["full"], tmp_path, raw, allow_other_data=True)
    assert not DATASETS["full"].folder(tmp_path).exists()


def test_a_split_without_images_is_refused(raw, tmp_path):
    for path in raw.glob("t10k-*"):
        header = gzip.decompress(path.read_bytes())[: 16 if "images" in path.name else 8]
        path.write_bytes(header[:4] + bytes(4) + header[8:])
    with pytest.raises(InputError, match="at least 6 training images and a test image"):
        store.prepare(DATASETS["full"], tmp_path, raw, allow_other_data=True)


def test_list_verify_and_repair(tmp_path, capsys):
    smoke = ("mnist", "--scale=smoke")
    assert data_command("verify", *smoke, data_dir=tmp_path) == 2
    assert data_command("prepare", *smoke, data_dir=tmp_path) == 0
    assert data_command("list", data_dir=tmp_path) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    listed = {tuple(words[:3]): " ".join(words) for words in lines}
    assert "generated" in listed["mnist", "smoke", "yes"]
    assert "LeCun" in listed["mnist", "mini", "no"] and "CC BY-SA" in listed["mnist", "full", "no"]

    path = DATASETS["smoke"].folder(tmp_path) / "test_labels.npy"
    sound = path.read_bytes()
    path.write_bytes(sound[:-1] + bytes([sound[-1] ^ 1]))
    assert data_command("verify", *smoke, data_dir=tmp_path) == 2
    assert "test_labels.npy has changed" in capsys.readouterr().err
    assert data_command("prepare", *smoke, data_dir=tmp_path) == 0
    assert path.read_bytes() == sound


def test_a_later_releases_data_is_refused_and_left_alone(tmp_path):
    manifest = store.prepare(DATASETS["smoke"], tmp_path).folder / "manifest.json"
    manifest.write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="format version 2"):
        store.prepare(DATASETS["smoke"], tmp_path)
    assert json.loads(manifest.read_text()) == {"format_version": 2}


def test_the_official_test_set_reads_whole(raw, tmp_path):
    for path in shared("samples/mnist").iterdir():
        shutil.copyfile(path, raw / path.name)
    prepared = store.prepare(DATASETS["full"], tmp_path, raw, allow_other_data=True)
    images, labels = labelled_images.read(prepared.folder)["test"]
    assert list(np.bincount(labels)) == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]
    ink = [images[labels == digit].mean() for digit in range(10)]
    assert (np.argmax(ink), np.argmin(ink)) == (0, 1)
    published = {source.name: source.sha256 for source in DATASETS["full"].sources}
    assert all(downloads.sha256(path) == published[path.name] for path in raw.glob("t10k*"))
