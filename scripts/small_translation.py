"""Trains a small model on real sentence pairs, through WMT's full-scale preparation and metrics.

    python scripts/small_translation.py GERMAN ENGLISH [--framework=pytorch]

The files have a sentence a line. No held-out sentence, in either language, is trained on.
"""

import argparse
import csv
import random
import tempfile
from pathlib import Path

import algoperf
from algoperf.data import store
from algoperf.datasets.wmt import raw_files, tokenizer
from algoperf.workloads.wmt import DATASETS

HELD_OUT, PIECES, STEPS = 500, 2000, 2000
MODEL = {"vocab_size": PIECES, "length": 32, "width": 96, "heads": 4, "mlp_width": 192, "layers": 2}
HYPERPARAMETERS = {"learning_rate": 0.008, "beta1": 0.9, "beta2": 0.98, "dropout_rate": 0.0}


def write_splits(paths: list[Path], raw: Path) -> None:
    pairs = list(zip(*(path.read_text("utf-8").splitlines() for path in paths), strict=True))
    random.Random(0).shuffle(pairs)
    held_out = {sentence for pair in pairs[: 2 * HELD_OUT] for sentence in pair}
    splits = {
        "train": [pair for pair in pairs if held_out.isdisjoint(pair)],
        "validation": pairs[:HELD_OUT],
        "test": pairs[HELD_OUT : 2 * HELD_OUT],
    }
    for split, chosen in splits.items():
        for language, lines in zip(raw_files.LANGUAGES, zip(*chosen, strict=True), strict=True):
            (raw / f"{split}.{language}").write_text("\n".join(lines) + "\n", "utf-8")
    (raw / tokenizer.FILE_NAME).write_bytes(tokenizer.train(splits["train"], PIECES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs=2, type=Path)
    parser.add_argument("--framework", default="pytorch")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_splits(flags.files, folder)
        print(store.prepare(DATASETS["full"], folder, folder).examples)
        config = [f"model.{field}={value}" for field, value in MODEL.items()]
        (result,) = algoperf.run(
            framework=flags.framework,
            workload="wmt",
            config=[*config, f"step_hint={STEPS}", "baseline_batch_size=32", "data.workers=0"],
            hparams=HYPERPARAMETERS,
            eval_splits="validation,test",
            max_global_steps=STEPS,
            rng_seed=0,
            save_checkpoints=False,
            data_dir=folder,
            experiment_dir=folder,
        )
        *_, last = csv.DictReader(
            (result.folder / "eval_measurements.csv").read_text().splitlines()
        )
    print(
        {key: round(float(cell), 3) for key, cell in last.items() if "/" in key or key == "score"}
    )


if __name__ == "__main__":
    main()
