"""Runs every example in one process and in two. Each also checks itself, and more closely."""

import pytest

from harness import ROOT

# What each prints in one process and in two. The two with a default count go by the cores.
ANSWERS = {
    "conjugate_gradients": ("2 ranks: maximum 0.062500", "4 ranks: maximum 0.062500"),
    "embedding": ("ranks: amplitude 0.290843 after 200 steps",) * 2,
    "fft3d": ("4 ranks, then 3: peak 0.612431", "8 ranks, then 7: peak 0.612431"),
    "heat": ("ranks: mean temperature 0.186969 after 1873 steps",) * 2,
    "io_server": ("4 ranks: wrote 5 frames of 9600 particles",) * 2,
    "monte_carlo": ("2 ranks: transmission 0.060368", "4 ranks: transmission 0.060368"),
    "particles": ("2 ranks: energy -0.4333", "4 ranks: energy -0.4333"),
    "plain_mpi4py": ("1 ranks: pi is about 3.1415926536", "2 ranks: pi is about 3.1415926536"),
    "ported": ("2 ranks: energy 230995.259", "4 ranks: energy 1025649.985"),
    "stencil3d": ("2 x 2 x 1 ranks: amplitude 0.356002", "2 x 2 x 2 ranks: amplitude 0.356002"),
}


@pytest.mark.parametrize("processes", [None, 2], ids=["alone", "mpiexec"])
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(launch, example, processes):
    output = launch(example, processes=processes).stdout
    assert output.count(ANSWERS[example.stem][processes is not None]) == 1, output


@pytest.mark.quick
@pytest.mark.parametrize(("processes", "ranks"), [(None, 4), (2, 8)])
def test_the_readmes_commands_for_the_launcher(launch, processes, ranks):
    command = ["-m", "numba_ep", "run", "-n", "4", "examples/plain_mpi4py.py"]
    assert " ".join(command) in (ROOT / "README.md").read_text()
    output = launch(command, processes=processes, cwd=ROOT).stdout
    assert output == f"{ranks} ranks: pi is about 3.1415926536\n"
