"""Factories with their own schedules. A run reads all that their file imports, so it is small."""

import optax


def own_schedule(workload, learning_rate=0.01):
    return optax.adamw(
        optax.warmup_cosine_decay_schedule(0.0, learning_rate, 2, workload.step_hint)
    )


def traceable_schedule(learning_rate=0.01):
    return optax.adamw(optax.cosine_decay_schedule(learning_rate, 10))
