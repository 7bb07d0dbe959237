"""`python -m numba_ep run`: a program prints what it prints on as many processes."""

import functools
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

import harness
from harness.launcher import ENVIRONMENT, TESTS, started

LAUNCHED = TESTS / "programs" / "launched"
APP = LAUNCHED / "app"
ENV = {"PYTHONPATH": f"{ENVIRONMENT['PYTHONPATH']}:{LAUNCHED / 'site-packages'}"}
LAYOUTS = {"1x4": (None, 4), "2x2": (2, 2), "4x1": (4, 1)}
START = "import os, signal, sys, time; from mpi4py import MPI; comm = MPI.COMM_WORLD\n"


def run(layout, *arguments, **options):
    processes, count = LAYOUTS.get(layout, layout)
    command = ["-m", "numba_ep", "run", "-n", count]
    return harness.launch(command, *arguments, processes=processes, env=ENV, **options)


def lines(job):
    return sorted(job.stdout.splitlines())


@functools.cache
def on_processes():
    with tempfile.TemporaryDirectory() as folder:
        job = harness.launch(APP / "whole.py", "-n", "7", processes=4, env=ENV, cwd=folder)
    return lines(job)


@pytest.mark.parametrize("layout", [pytest.param("1x4", marks=pytest.mark.quick), "2x2", "4x1"])
def test_a_program_prints_what_it_prints_on_processes(layout, tmp_path):
    job = run(layout, APP / "whole.py", "-n", "7", cwd=tmp_path)
    assert lines(job) == on_processes()
    assert [path.read_text() for path in tmp_path.glob("unclosed*")] == ["kept"] * 4


def test_a_module_gets_its_arguments_and_lines_are_tagged():
    job = run((None, 2), "--tag-output", "-m", "solver", "-n", "--", "x", cwd=APP)
    expected = "1 __main__ solver.__main__ ['-n', '--', 'x'] True"
    assert lines(job) == [f"[{rank}] {rank} {expected}" for rank in range(2)]


def test_shared_compilation_and_the_choice_of_packages():
    code = """if True:
        import halo, mesher, plain, stepper, numba_mpi
        from solver import kernels
        plain.USERS.append(kernels.apply(kernels.same, kernels.State(1)))
        (compiled,) = kernels.apply.overloads.values()
        addresses = [id(halo), id(mesher), id(plain), id(stepper), id(compiled.library)]
        print([len(set(each)) for each in zip(*comm.allgather(addresses))], numba_mpi.size())
    """
    assert lines(run((None, 2), "-c", START + code, cwd=APP)) == ["[2, 2, 1, 2, 1] 2"] * 2
    job = run((None, 2), "--private=plain", "--shared", "halo", "-c", START + code, cwd=APP)
    assert lines(job) == ["[1, 1, 2, 2, 1] 2"] * 2


def test_jit_stays_disabled_for_a_rank_while_another_compiles_the_runtime():
    code = """if True:
        import contextlib, numba
        from numba_ep.jit.build import compiling
        comm.Barrier()
        with compiling() if comm.rank else contextlib.nullcontext():
            comm.Barrier()
            print(comm.rank, hasattr(numba.njit(lambda: 0), "py_func"))
            comm.Barrier()
    """
    command = ["-m", "numba_ep", "run", "-n", 2, "-c", START + code]
    assert lines(harness.launch(command, env={"NUMBA_DISABLE_JIT": 1})) == ["0 False", "1 True"]


def test_several_ranks_run_pytest(tmp_path):
    tests = "".join(f"def test_{n}(): print(comm.rank); comm.Barrier()\n" for n in range(20))
    (tmp_path / "test_all.py").write_text(f"{START}{tests}def test_last(): assert comm.rank\n")
    job = run((None, 2), "--tag-output", "-m", "pytest", "-q", cwd=tmp_path, check=False)
    assert "[0] 1 failed, 20 passed" in job.stdout and "[1] 21 passed" in job.stdout
    assert job.returncode == 1


def test_lines_stay_whole_and_only_rank_0_reads():
    code = """if True:
        for piece in range(20):
            print(comm.rank, end="", flush=True)
            comm.Barrier()
        print(sys.stdin.name == os.devnull, end="" if comm.rank == 3 else "\\n")
    """
    assert lines(run("1x4", "-c", START + code)) == [f"{r}" * 20 + str(r > 0) for r in range(4)]


@pytest.mark.parametrize("layout", ["1x4", "2x2"])
def test_an_exception_ends_the_job_with_the_users_traceback(layout, tmp_path):
    (tmp_path / "broken.py").write_text("from mpi4py import MPI\n1 / (MPI.COMM_WORLD.rank - 3)\n")
    (tmp_path / "main.py").write_text(f"{START}import broken\nwhile not comm.Iprobe(): pass\n")
    job = run(layout, "main.py", cwd=tmp_path, check=False)
    files = [line.split("/")[-1] for line in job.stderr.splitlines() if line.startswith("  File")]
    assert files == ['main.py", line 2, in <module>', 'broken.py", line 2, in <module>'], job.stderr
    assert job.returncode == 1 and "ZeroDivisionError" in job.stderr


@pytest.mark.parametrize("layout", ["1x4", (None, 1)], ids=str)
def test_the_status_is_that_of_the_rank_that_gave_one(layout):
    code = "comm.rank or sys.exit(3)\ntime.sleep(0.2)\nprint('went on')"
    job = run(layout, "-c", START + code, check=False)
    assert job.returncode == 3 and lines(job) == ["went on"] * (3 if layout == "1x4" else 0)


def test_a_wait_for_a_rank_that_has_exited_is_reported_once():
    job = run("1x4", "-c", START + "comm.rank and comm.recv(source=0)", check=False)
    assert job.returncode == 1 and job.stderr.count("DeadlockError") == 1
    assert "rank 0 has finished" in job.stderr


def test_ctrl_c_reaches_ranks_that_sleep_compute_and_wait():
    code = """if True:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            comm.Barrier()
            print("ready")
            while True:
                [lambda: time.sleep(600), int, comm.recv][comm.rank]()
        except KeyboardInterrupt:
            print("interrupted")
            raise
    """
    arguments = ["-m", "numba_ep", "run", "-n", 3, "-c", START + code]
    with started(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as job:
        for _ in range(3):
            job.stdout.readline()
        os.kill(job.pid, signal.SIGINT)
        assert job.communicate(timeout=120)[0] == "interrupted\n" * 3
    assert job.returncode == 130


def test_extensions_see_the_real_mpi4py_and_can_be_given_its_communicators():
    code = """if True:
        import ctypes
        ctypes.pythonapi.PyImport_ImportModule.restype = ctypes.py_object
        real = ctypes.pythonapi.PyImport_ImportModule(b"mpi4py.MPI")
        assert real is not MPI and not isinstance(comm, real.Comm)
        try:
            comm.to_mpi4py()
        except MPI.Exception as error:
            assert "-n 1" in str(error)
        across = comm.Split(comm.local_rank, -comm.rank)
        library = across.to_mpi4py()
        assert type(library) is real.Intracomm and library is across.to_mpi4py()
        assert MPI.COMM_SELF.to_mpi4py().size == 1
        print(library.allgather(comm.rank))
        across.Free()
        assert not library
    """
    assert lines(run("2x2", "-c", START + code)) == ["[2, 0]"] * 2 + ["[3, 1]"] * 2


@pytest.mark.parametrize(
    ("arguments", "text"),
    [([], "name a script"), (["none.py"], "can't open file"), (["-n", "0", "x"], "positive")],
)
def test_bad_command_lines(arguments, text):
    job = harness.launch(["-m", "numba_ep", "run"], *arguments, check=False, cwd=Path.cwd())
    assert job.returncode == 2 and text in job.stderr
