"""The package as users get it: from a wheel or a git URL, and in an editor."""

import ast
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from mpi4py import MPI

import numba_ep
from harness import ENVIRONMENT, ROOT

PIP = ["-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_install_runs_the_example(launch, tmp_path, way):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT / "numba_ep", source / "numba_ep", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE", "pytest_numba_ep.py"):
        shutil.copy(ROOT / name, source)
    if way == "wheel":
        launch([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source])
        (requirement,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
            subprocess.run([*git, *step], cwd=source, env=ENVIRONMENT, check=True, timeout=60)
        requirement = f"git+{source.as_uri()}"
    launch([*PIP, "install", *OFFLINE, "--target", site, requirement])

    def files(root):
        found = (root / "numba_ep").rglob("*.*")
        return {path.relative_to(root) for path in found if "__pycache__" not in path.parts}

    assert files(site) == files(source)
    # The same sources give the same units, so those of the other tests spare a cold compile.
    where = "import numba_ep.jit.cache as cache; print(cache.directory())"
    env = {"PYTHONPATH": site, "NUMBA_CACHE_DIR": None}
    ours, theirs = (launch(where, env=e).stdout.strip() for e in (None, env))
    assert theirs.startswith(str(site))
    if os.path.isdir(ours):
        shutil.copytree(ours, theirs)
    example = shutil.copy(ROOT / "examples" / "heat.py", tmp_path)
    assert "mean temperature 0.186969" in launch([example], env=env).stdout
    # pip removes only what it installed, and a folder that stays would shadow the next install.
    left = {path for path in (site / "numba_ep").rglob("*.*") if path.suffix != ".pyc"}
    assert {path.relative_to(site) for path in left} == files(source)


def test_a_star_import_gives_the_interface_and_no_module():
    names = {}
    exec("from numba_ep import *", names)
    assert names["SUM"] is MPI.SUM and names["Comm"] is numba_ep.Comm and "run" in names
    assert not {"types", "kernels", "jit", "numba_ep"} & names.keys()


def test_editors_see_every_public_name():
    package = Path(numba_ep.__file__).parent
    stub = ast.parse((package / "interface" / "forwarded.pyi").read_text())
    forwarded = {*numba_ep.__all__} & {*numba_ep._forwarded}
    assert set(ast.literal_eval(stub.body[-1].value)) == forwarded
    imports = ast.walk(ast.parse((package / "__init__.py").read_text()))
    exported = {n.name for n in imports if isinstance(n, ast.alias) and n.asname == n.name}
    assert exported >= {*numba_ep.__all__} - {*numba_ep._forwarded}
