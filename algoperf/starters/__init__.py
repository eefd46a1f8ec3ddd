"""Writes a submission or a workload that works, for a user to change."""

from pathlib import Path

from algoperf import files
from algoperf.errors import InputError, require_choice

KINDS = ("submission", "workload")


def write(kind: str, folder: Path, framework: str) -> list[Path]:
    """Returns the paths that it wrote. It writes nothing if one of the files exists already."""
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
        remark = " `algoperf new submission` copies it."
        return {name: text.replace(remark, "") for name, text in texts.items()}
    here = Path(__file__).parent
    return {
        "definition.yaml": files.read_text(here / "definition.yaml").format(framework=framework),
        "workload.py": files.read_text(here / f"workload_{framework}.py"),
    }
