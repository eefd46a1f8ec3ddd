"""The baseline that criteo_batches.py starts: whole batches of lines, parsed in parallel."""

import sys
import time
from typing import Any

import numpy as np
import tensorflow as tf


def main() -> None:
    piece, output = sys.argv[1:3]
    batch_size, rounds, *buckets = map(int, sys.argv[3:])

    def parse(lines: Any) -> tuple[Any, Any]:
        defaults = [0.0] * 14 + ["00000000"] * len(buckets)
        fields = tf.io.decode_csv(lines, defaults, "\t", na_value="-1")
        numbers = [tf.math.log(1 + tf.nn.relu(field)) for field in fields[1:14]]
        ids = [
            tf.cast(tf.strings.to_hash_bucket_fast(field + str(column), size), tf.float32)
            for column, (field, size) in enumerate(zip(fields[14:], buckets, strict=True))
        ]
        return tf.stack(numbers + ids, axis=1), fields[0]

    lines = tf.data.TextLineDataset(piece).batch(batch_size)
    batches = lines.map(parse, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)
    seconds = []
    for _ in range(rounds):
        began = time.perf_counter()
        for _ in batches:
            pass
        seconds.append(time.perf_counter() - began)
    np.savez(output, seconds=seconds, inputs=next(iter(lines.map(parse)))[0])


if __name__ == "__main__":
    main()
