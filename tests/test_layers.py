"""The folders are the architecture: imports point down, and the hazards stay at the bottom."""

import ast
from pathlib import Path

import pytest

import numba_ep

pytestmark = pytest.mark.quick

PACKAGE = Path(numba_ep.__file__).parent
LAYERS = (
    "jit libmpi errors kernels buffers state supervision engine sharing arguments passthrough p2p "
    "collectives communicators windows files tracing interface launch numba_mpi types launcher "
    "commands __init__ __main__"
).split()
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


def imported(module):
    for node in ast.walk(ast.parse((PACKAGE / module).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "the cache follows absolute imports only"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("module", MODULES, ids=str)
def test_imports(module):
    layer = module.parts[0].removesuffix(".py")
    for name in imported(module):
        top, second = (*name.split("."), "")[:2]
        if top == "numba_ep" and second in LAYERS:
            assert LAYERS.index(second) <= LAYERS.index(layer), name
        if top == "llvmlite" or (top, second) == ("numba", "core"):
            assert layer == "jit", name
        if top == "ctypes":
            assert layer in ("jit", "libmpi"), name
