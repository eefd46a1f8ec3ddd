"""Writes a submission or a workload that works, for a user to change."""

import dataclasses
from pathlib import Path

from algoperf import engines, files
from algoperf.errors import InputError, require_choice
from algoperf.flag_fields import setting
from algoperf.rules import FRAMEWORKS

KINDS = ("submission", "workload")


@dataclasses.dataclass(frozen=True)
class NewSettings:
    framework: str | None = setting(
        "What to write", str, None, "pytorch or jax. Without it, the first that is installed."
    )

    @property
    def chosen(self) -> str:
        framework = self.framework or next(filter(engines.is_installed, FRAMEWORKS), FRAMEWORKS[0])
        require_choice("--framework", framework, FRAMEWORKS)
        return framework


def write(kind: str, folder: Path, framework: str) -> list[Path]:
    """Returns the files. It writes none if one of them is there."""
    require_choice("kind", kind, KINDS)
    texts = {folder / name: text for name, text in _texts(kind, framework).items()}
    for path in filter(Path.exists, texts):
        raise InputError(f"{path} exists already. Name another folder.")
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder.")
    with files.storing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        with files.atomic_write(path) as file:
            file.write(text.encode())
    return list(texts)


def _texts(kind: str, framework: str) -> dict[str, str]:
    if kind == "submission":
        template = files.bundled("submissions") / "template"
        names = f"submission_{framework}.py", "tuning_search_space.json"
        texts = {name: files.read_text(template / name) for name in names}
        return {x: texts[x].replace(" `algoperf new submission` copies it.", "") for x in texts}
    here = Path(__file__).parent
    return {
        "definition.yaml": files.read_text(here / "definition.yaml").format(framework=framework),
        "workload.py": files.read_text(here / f"workload_{framework}.py"),
    }
