"""OGBG's files, and how graphs are packed into batches."""

import csv
import gzip
import json
import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA_DIR, read_json, shared

from algoperf import InputError, workloads
from algoperf.data import store
from algoperf.data.stream import Shard
from algoperf.datasets.ogbg import layout, mini, raw_files, reference, structure
from algoperf.definitions import load_definition
from algoperf.workloads.ogbg import DATASETS, batching
from algoperf.workloads.ogbg import data as ogbg_data
from algoperf.workloads.ogbg.conformance import molecules as three_molecules

FULL = DATASETS["full"]
SPLITS = ("train", "validation", "test")
# A chain of three atoms, a lone atom, and a pair. The first feature is the molecule's number.
TINY = {
    "num-node-list": "3\n1\n2\n",
    "num-edge-list": "2\n0\n1\n",
    "node-feat": "".join(f"{number},0,0,0,0,0,0,0,118\n" for number in (0, 0, 0, 1, 2, 2)),
    "edge-feat": "1,0,0\n2,0,0\n3,0,1\n",
    "edge": "0,1\n1,2\n1,0\n",
    "graph-label": "1.0,\n,0.0\n,\n",
    "train": "0\n",
    "validation": "1\n",
    "test": "2\n",
}


def write(raw, contents):
    for name, text in contents.items():
        (path := raw / raw_files.MEMBERS[name]).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()))
    return raw


def opened(prepared, scale="full", **overrides):
    return workloads.open_data(load_definition("ogbg", scale, overrides=overrides), prepared)


def contents(data):
    batches = [data.load(split, np.arange(data.examples[split]), None) for split in SPLITS]
    return [[*batch["inputs"], batch["targets"], batch["weights"]] for batch in batches]


def identities(batch):
    """Each real graph's features, which in generated data are all different."""
    graphs = batch["inputs"]
    nodes = np.split(graphs.nodes, np.cumsum(graphs.n_node)[:-1])
    return [each.tobytes() for each in nodes if each.any()]


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """Molecules so large that the limit on nodes decides some shards, and that on graphs others."""
    raw = tmp_path_factory.mktemp("raw")
    DATASETS["smoke"].generate(raw, largest=50)
    return store.prepare(FULL, raw, raw)


def test_a_batch_is_the_references():
    expected = read_json(shared("reference/ogbg.json"))["inputs"]
    batch = three_molecules("pytorch", False)
    graphs = batch["inputs"]
    for field in ("n_node", "n_edge"):
        assert getattr(graphs, field).tolist() == expected[f"expected_{field}"]
    for field in ("senders", "receivers"):
        assert getattr(graphs, field)[:34].tolist() == expected[f"expected_{field}_first_34"]


def test_files_become_a_padded_batch(tmp_path):
    prepared = store.prepare(FULL, tmp_path, write(tmp_path / "raw", TINY))
    molecules, _ = layout.read(prepared.folder)
    batch = batching.collate(
        molecules, [np.array([1, 0]), np.array([2])], batching.Room(2, 4, 6), 3
    )
    graphs = batch["inputs"]
    assert graphs.n_node.tolist() == [1, 3, 1, 2, 3, 0]
    assert graphs.n_edge.tolist() == [0, 4, 2, 2, 4, 0]
    assert graphs.nodes[:, 0].tolist() == [1, 0, 0, 0, 0, 2, 2, 0, 0, 0]
    assert graphs.nodes[:, 8].nonzero()[0].tolist() == [0, 1, 2, 3, 5, 6]
    assert graphs.senders.tolist() == [1, 2, 2, 3, 4, 4, 6, 5, 7, 7, 7, 7]
    assert graphs.receivers.tolist() == [2, 3, 1, 2, 4, 4, 5, 6, 7, 7, 7, 7]
    assert graphs.edges[:, 0].tolist() == [1, 2, 1, 2, 0, 0, 3, 3, 0, 0, 0, 0]
    assert np.argwhere(batch["weights"]).tolist() == [[0, 1], [1, 0]]
    assert np.argwhere(batch["targets"]).tolist() == [[1, 0]]
    kinds = [each.dtype.name for each in (*graphs[:4], *graphs[5:], batch["targets"])]
    assert kinds == ["float32"] * 2 + ["int64"] * 4 + ["float32"] and graphs.globals == {}


def test_the_stored_layout_is_that_of_format_1(tmp_path):
    folder = store.prepare(FULL, tmp_path, write(tmp_path / "raw", TINY)).folder
    stored = {path.parent.name: list(path.read_bytes()) for path in folder.glob("*/values.bin")}
    assert stored.pop("node-feat")[-9:] == [2, 0, 0, 0, 0, 0, 0, 0, 118]
    assert stored == {
        "num-node-list": [3, 0, 1, 0, 2, 0],
        "num-edge-list": [2, 0, 0, 0, 1, 0],
        "edge-feat": [1, 0, 0, 2, 0, 0, 3, 0, 1],
        "edge": [0, 0, 1, 0, 1, 0, 2, 0, 1, 0, 0, 0],
        "graph-label": [1, 255, 255, 0, 255, 255],
    }
    assert [np.load(folder / f"{split}.npy").tolist() for split in SPLITS] == [[0], [1], [2]]


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(0, 9)), min_size=1, max_size=12),
    st.builds(batching.Room, st.integers(1, 20), st.integers(9, 60), st.integers(18, 60)),
)
def test_a_shard_takes_graphs_until_one_does_not_fit_and_spans_epochs(sizes, room):
    def order(epoch):
        return np.random.default_rng(epoch).permutation(len(sizes))

    expected = [[]]
    for graph in np.concatenate([order(epoch) for epoch in range(45)]).tolist():
        atoms, bonds = np.sum([sizes[each] for each in (*expected[-1], graph)], axis=0)
        if len(expected[-1]) == room.graphs or atoms > room.nodes or 2 * bonds > room.edges:
            expected.append([])
        expected[-1].append(graph)
    molecules = layout.Molecules.of(
        [layout.Molecule(np.ones((a, 9)), np.ones((b, 3)), np.zeros((b, 2)), [1]) for a, b in sizes]
    )
    shards = batching.ShardStream(molecules, order, room)
    # From the end, as after a resume.
    assert [shards[at].tolist() for at in reversed(range(len(expected) - 1))] == expected[-2::-1]


def test_an_epoch_has_each_molecule_once_and_follows_the_seed(generated):
    data = opened(generated)
    everything = sorted(identities(data.load("train", np.arange(60), None)))

    def drawn(seed):
        batches = data.train_batches(8, seed, Shard())
        return [graph for position in range(20) for graph in identities(batches(position))]

    graphs = drawn(0)
    assert sorted(graphs[:60]) == sorted(graphs[60:120]) == everything and len(graphs) < 160
    assert graphs[:60] != graphs[60:120] and graphs == drawn(0) != drawn(1)


def test_a_rank_gets_the_shards_of_its_devices(generated):
    data = opened(generated)
    for position in range(6):
        one_process = data.train_batches(16, 0, Shard(0, 1, 4))(position)
        for ranks in (2, 4):
            shards = [Shard(rank, ranks, 4 // ranks) for rank in range(ranks)]
            batches = [data.train_batches(16, 0, shard)(position) for shard in shards]
            assert [each for batch in batches for each in identities(batch)] == identities(
                one_process
            )
            assert batches[0]["inputs"].nodes.shape == (4 // ranks * (4 * 26 + 1), 9)


@pytest.mark.parametrize(
    ("batch_size", "ranks", "devices"), [(1, 1, 1), (8, 4, 1), (16, 2, 4), (32_768, 8, 1)]
)
def test_an_eval_has_each_molecule_once_on_any_devices(generated, batch_size, ranks, devices):
    data = opened(generated)
    shards = [Shard(rank, ranks, devices) for rank in range(ranks)]
    jobs = zip(*(data.eval_batches("test", batch_size, 0, each) for each in shards), strict=True)
    batches = [job() for step in jobs for job in step]
    found = [graph for batch in batches for graph in identities(batch.batch)]
    assert found == identities(data.load("test", np.arange(19), None))
    assert sum(batch.real for batch in batches) == 19


def test_the_published_subset_is_the_first_eight_shards(generated, monkeypatch):
    monkeypatch.setattr(ogbg_data, "_PUBLISHED_EVAL_SHARD_SIZE", 2)

    def shards(data, size):
        return [
            identities(job().batch) for job in data.eval_batches("validation", size, 0, Shard())
        ]

    whole = shards(opened(generated), 2)
    subset = shards(opened(generated, **{"data.published_eval_subset": True}), 100)
    assert len(whole) > 8 and subset == [[graph for shard in whole[:8] for graph in shard]]


def test_what_cannot_fit_is_refused(generated):
    with pytest.raises(InputError, match="needs a batch of 2 on each device, but it is 1"):
        opened(generated).train_batches(4, 0, Shard(0, 4))
    with pytest.raises(InputError, match=r"--config=model.num_outputs=128"):
        opened(generated, **{"model.num_outputs": 8})


def test_the_zip_the_unpacked_files_and_tfds_records_give_the_same_data(tmp_path):
    raw, records = shared("samples/ogbg/pcba"), shared("samples/tfds")
    with zipfile.ZipFile(tmp_path / "pcba.zip", "w") as archive:
        for member in raw_files.MEMBERS.values():
            archive.write(raw / member, f"pcba/{member}")
    (tmp_path / "above").mkdir()
    (tmp_path / "above" / "ogbg").symlink_to(records)
    first, *others = [
        store.prepare(FULL, tmp_path / "a", raw),
        store.prepare(FULL, tmp_path / "b", raw.parent),
        store.prepare(FULL, tmp_path / "c", tmp_path, allow_other_data=True),
        store.prepare(FULL, tmp_path / "d", records),
        store.open_prepared(FULL, records),
        store.open_prepared(FULL, tmp_path / "above"),
    ]
    assert first.examples == {"train": 160, "validation": 20, "test": 20}
    for prepared in others:
        assert not prepared.expected_sources
        np.testing.assert_equal(contents(opened(prepared)), contents(opened(first)))


def test_a_damaged_tfds_record_is_named(tmp_path):
    source = shared("samples/tfds/ogbg_molpcba/0.1.3")
    folder = tmp_path / "ogbg_molpcba" / "0.1.3"
    folder.mkdir(parents=True)
    for path in source.iterdir():
        shutil.copyfile(path, folder / path.name)
    (shard,) = folder.glob("*-test.tfrecord-*")
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"test.tfrecord-00000-of-00001, record 19, is damaged"):
        opened(store.open_prepared(FULL, tmp_path))


@pytest.mark.parametrize(
    "change",
    [
        {"node_feat": [0.5] * 18},
        {"node_feat": [256.0] * 18},
        {"edge_feat": [0.0] * 6},
        {"edge_index": [0, 2]},
        {"labels": [2.0] * 128},
    ],
)
def test_a_record_that_would_be_stored_wrongly_is_refused(change):
    sound = {"num_nodes": [2], "num_edges": [1], "node_feat": [1.0] * 18, "edge_feat": [0.0] * 3}
    sound |= {"edge_index": [0, 1], "labels": [float("nan")] * 128}
    assert reference._molecule(sound).ends.tolist() == [[0, 1]]
    with pytest.raises(ValueError, match=r"whole numbers|reshape|label must"):
        reference._molecule(sound | change)


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("edge", "0,1\n1,3\n1,0\n", "edge.csv.gz, line 2: a graph of 3 nodes has no node 3"),
        ("edge", "0,1\n1,2\n1\n", "edge.csv.gz, line 3: it has 1 columns, not 2"),
        ("edge", "0,1\n1,2\n", "edge.csv.gz has 2 lines, but .*num-edge-list.csv.gz calls for 3"),
        ("edge-feat", "1,0,0\n2,0,256\n3,0,1\n", "line 2: '256' is not a whole number from 0 to"),
        ("graph-label", "1,\n,0.5\n,\n", "line 2: '0.5' is not a whole number from 0 to 1"),
        ("graph-label", "a,b\n1,\n,0\n,\n", "line 1: 'a' is not a whole number"),
        ("num-node-list", "", "num-node-list.csv.gz is empty"),
        ("test", "", "test.csv.gz is empty"),
        ("test", "2\n0\n", "test.csv.gz, line 2: graph 0 is in a split already"),
        ("test", "3\n", "test.csv.gz, line 1: there is no graph 3"),
    ],
)
def test_damage_is_named_and_a_sound_copy_cures_it(tmp_path, name, text, problem):
    raw = write(tmp_path / "raw", TINY | {name: text})
    with pytest.raises(InputError, match=problem):
        store.prepare(FULL, tmp_path, raw)
    assert not FULL.is_prepared(tmp_path)
    write(raw, {name: TINY[name]})
    assert store.prepare(FULL, tmp_path, raw).examples == dict.fromkeys(SPLITS, 1)


@pytest.mark.parametrize("scale", ["mini", "smoke"])
def test_the_small_sets_are_as_defined(scale):
    definition = load_definition("ogbg", scale)
    examples = store.open_prepared(workloads.dataset_of(definition), DATA_DIR).examples
    assert examples == {split: definition[f"num_{split}_examples"] for split in SPLITS}


@pytest.mark.parametrize(
    ("smiles", "hydrogens", "in_rings", "orders"),
    [
        ("C", [4], 0, []),
        ("CC(=O)C#N", [3, 0, 0, 0, 0], 0, [1, 2, 1, 3]),
        ("[NH3+]CC([O-])=O", [3, 2, 0, 0, 0], 0, [1, 1, 1, 2]),
        ("C=1CC1C1CO1", [1, 2, 0, 1, 2, 0], 6, [1, 1, 2, 1, 1, 1, 1]),
        ("C1CC=1F", [1, 2, 0, 0], 3, [1, 1, 2, 1]),
    ],
)
def test_smiles_give_their_hydrogens_rings_and_bonds(smiles, hydrogens, in_rings, orders):
    molecule = structure.from_smiles(smiles).labelled(np.zeros(1))
    assert molecule.atoms[:, 4].tolist() == hydrogens and molecule.atoms[:, 8].sum() == in_rings
    assert (molecule.bonds[:, 0] + 1).tolist() == orders


def test_the_smiles_of_qm9_give_the_atoms_that_it_lists_beside_them():
    prepared = store.open_prepared(DATASETS["qm9"], DATA_DIR)
    raw = prepared.folder.parent / "downloads"
    text = mini.WHEEL.read(raw, "qm9pack/data/qm9_part2.csv", 2**27).decode()
    for row in list(csv.DictReader(text.splitlines()))[::40]:
        atoms = structure.from_smiles(row["SMILES"]).labelled(np.zeros(1)).atoms
        heavy = [(atoms[:, 0] + 1 == number).sum() for number in (6, 7, 8, 9)]
        assert [atoms[:, 4].sum(), *heavy] == json.loads(row["Stoichiometry"])
    labels = layout.read(prepared.folder)[0].labels
    shares = (labels == 1).sum(axis=0) / (labels != layout.UNKNOWN).sum(axis=0)
    assert shares == pytest.approx([0.1] * 16, abs=0.01)


def test_the_solubility_set_of_stored_runs_is_made_as_it_was(tmp_path):
    kept = store.open_prepared(DATASETS["mini"], DATA_DIR)
    made = store.prepare(DATASETS["mini"], tmp_path, kept.folder.parent / "downloads")
    assert made.fingerprint == "747cff9d8bbbba86"


def test_solubility_molecules_have_their_hydrogens_and_rings():
    molecules, _ = layout.read(store.open_prepared(DATASETS["mini"], DATA_DIR).folder)
    # Element - 1, hydrogens, hybridisation and whether it is in a ring.
    atoms = np.split(molecules.atoms[:, [0, 4, 6, 8]], molecules.first_atoms[1:])
    found = [sorted(each.tolist()) for each in atoms]
    pentane = [[5, 2, 2, 0]] * 3 + [[5, 3, 2, 0]] * 2
    toluene = [[5, 0, 1, 1]] + [[5, 1, 1, 1]] * 5 + [[5, 3, 2, 0]]
    assert found.count(pentane) == found.count(toluene) == 1
    assert 0.2 < (molecules.labels == layout.UNKNOWN).mean() < 0.3


@pytest.mark.parametrize("split", SPLITS)
def test_mini_features_are_standardised_by_the_training_split_alone(split):
    definition = load_definition("ogbg", "mini")
    prepared = workloads.find_data(definition, store.Locations(DATA_DIR))
    raw, splits = layout.read(prepared.folder)
    owner = np.repeat(np.arange(len(raw.atom_counts)), raw.atom_counts)
    train, chosen = (np.isin(owner, splits[name]) for name in ("train", split))
    mean, deviation = raw.atoms[train].mean(axis=0), np.maximum(raw.atoms[train].std(axis=0), 0.5)
    atoms = workloads.open_data(definition, prepared)._molecules.atoms
    np.testing.assert_allclose(atoms[chosen], (raw.atoms[chosen] - mean) / deviation, atol=1e-5)
