"""What a run hands to `torch.compile`."""

from typing import NamedTuple

from absl import logging

from algoperf.definitions import Definition
from algoperf.engines.base import Engine
from algoperf.harness.settings import RunSettings


class Compiles(NamedTuple):
    model: bool = False
    loss: bool = False

    @classmethod
    def of(cls, settings: RunSettings, definition: Definition, engine: Engine) -> "Compiles":
        wanted = settings.torch_compile
        if wanted is None:
            wanted = bool(engine.gpu_names) and definition.scale == "full"
        if not (wanted and engine.can_compile):
            return cls()
        compiles = cls(
            definition.torch_compile, definition.get("gpu", {}).get("compile_loss", False)
        )
        parts = " and ".join(f"the {part}" for part in cls._fields if getattr(compiles, part))
        logging.info("torch.compile takes %s of %s.", parts or "no part", definition.name)
        return compiles
