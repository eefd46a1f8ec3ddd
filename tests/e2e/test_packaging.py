import graphlib
import shutil
import zipfile

import grimp
from support import ROOT, as_flags, python


def test_the_wheel_is_complete_and_runs_outside_the_checkout(tmp_path, flags):
    source = tmp_path / "source"
    for name in ("algoperf", "workloads", "submissions"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    built = python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    assert built.returncode == 0, built.stderr

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        shipped = {
            name.replace("algoperf/_definitions", "workloads").replace("algoperf/_sub", "sub")
            for name in wheel.namelist()
        }
    assert expected <= shipped
    script = (
        "import algoperf.cli.main as m, algoperf.files as f; "
        "print(f.bundled('workloads')); exit(m.main())"
    )
    env = {"PYTHONPATH": str(tmp_path / "site")}
    finished = python("-c", script, "run", *as_flags(flags), env=env, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.startswith(str(tmp_path / "site"))


def test_no_modules_import_each_other():
    """This includes imports inside functions, and those that only the type checker sees."""
    graph = grimp.build_graph("algoperf", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 300
