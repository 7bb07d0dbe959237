"""Files. The bytes in them must be those that mpi4py writes."""

import contextlib
import shutil
import tempfile
import zlib
from pathlib import Path

import numpy as np
from mpi4py import MPI as LIBRARY

from harness.chapter import ENDPOINTS, MPI, case, raises
from harness.random_types import filled, random_type

EVERYWHERE = (*ENDPOINTS, "passthrough")
NEW = MPI.MODE_CREATE | MPI.MODE_RDWR


@contextlib.contextmanager
def new_path(comm):
    folder = comm.bcast(tempfile.mkdtemp() if comm.rank == 0 else None)
    yield Path(folder, "data")
    comm.Barrier()
    if comm.rank == 0:
        shutil.rmtree(folder)


def on_new_file(run, comm, *args, mode=NEW):
    """Returns what `run(comm, file)` does, with the size and a checksum of the closed file."""
    with new_path(comm) as path:
        file = MPI.File.Open(comm, path, mode)
        result = run(comm, file, *args)
        file.Close()
        assert file == MPI.FILE_NULL
        comm.Barrier()
        return result, path.stat().st_size, zlib.crc32(path.read_bytes())


def plain(function):
    """A case of Python calls alone, on a new file."""
    return case(function, driver=on_new_file, compiled=False)


def settle(comm, file):
    file.Sync()
    comm.Barrier()
    file.Sync()


def with_a_view(run, comm):
    def prepare(comm, file):
        every_fourth = MPI.DOUBLE.Create_resized(0, 32).Commit()
        file.Set_view(16 + 8 * comm.rank, MPI.DOUBLE, every_fourth)
        every_fourth.Free()
        return run(comm, file), file.Get_position(), file.Get_byte_offset(3)

    return on_new_file(prepare, comm)


@case(driver=with_a_view, quick=True)
def reads_and_writes(comm, file):
    data, got, status = np.arange(5.0) + 10 * comm.rank, np.zeros((3, 5)), MPI.Status()
    file.Write_all(data)
    file.Iwrite([data, 2, MPI.DOUBLE]).Wait()
    file.Iwrite_at_all(7, data).Wait(status)
    written = status.Get_count(MPI.DOUBLE)
    file.Read_at(4, got[0], status)
    file.Read_at_all_begin(1, got[1])
    file.Read_at_all_end(got[1])
    file.Read(got[2])
    return got, written, status.Get_count(MPI.DOUBLE)


@plain
def blocks_of_a_cube(comm, file):
    """It spans several rounds of the collective write, and is read with other blocks."""
    shape, sums = (70, 66, 160), []
    cube = np.arange(float(np.prod(shape))).reshape(shape)
    for writing, grid in ((True, [1, 2, 2]), (False, [2, 1, 2]), (False, [4, 1, 1])):
        ways, default = [MPI.DISTRIBUTE_BLOCK] * 3, [MPI.DISTRIBUTE_DFLT_DARG] * 3
        block = MPI.DOUBLE.Create_darray(4, comm.rank, shape, ways, default, grid).Commit()
        file.Set_view(24, MPI.DOUBLE, block)
        if writing:
            file.Write_all([cube, 1, block])
            settle(comm, file)
        else:
            got, alone = np.zeros(shape), np.zeros(block.size // 8)
            file.Read_all([got, 1, block])
            file.Read_at(0, alone)
            sums += [zlib.crc32(got), zlib.crc32(alone)]
        block.Free()
    return sums


@case(compiled=False, oracle=False, layouts=EVERYWHERE)
def random_views(comm):
    """Each rank has every fourth tile. What no view covers must stay as it was."""
    rng = np.random.default_rng(3)
    for seed in range(12):
        tile, memory = random_type(rng, MPI.BYTE), random_type(rng, MPI.BYTE)
        count = 1 + (50, 20_000)[seed % 2] // tile.extent
        data = [filled(memory, -(-count * tile.size // memory.size), seed + r) for r in range(4)]
        spaced = tile.Create_resized(0, 4 * tile.extent).Commit()
        items, tiles = len(data[0]) // memory.extent, count + memory.size // tile.size + 2
        expected = np.full(4 * (tiles + 1) * tile.extent, 7, np.uint8)
        for rank in range(4):
            seen = expected[rank * tile.extent :][: tiles * spaced.extent]
            stream = np.full(tiles * tile.size, 7, np.uint8)
            memory.Pack(data[rank], stream, 0, LIBRARY.COMM_SELF)
            spaced.Unpack(stream, 0, seen, LIBRARY.COMM_SELF)
        with new_path(comm) as path:
            if comm.rank == 0:
                path.write_bytes(b"\7" * len(expected))
            file = MPI.File.Open(comm, path, MPI.MODE_RDWR)
            file.Set_view(comm.rank * tile.extent, MPI.BYTE, spaced)
            (file.Write_all if seed % 3 else file.Write)([data[comm.rank], items, memory])
            got = data[comm.rank] * 0
            (file.Read_at if seed % 3 == 1 else file.Read_at_all)(0, [got, items, memory])
            file.Close()
            assert path.read_bytes() == expected.tobytes(), seed
            assert np.count_nonzero(got) == items * memory.size, seed
            assert np.array_equal(got[got > 0], data[comm.rank][got > 0]), seed
        for datatype in (tile, memory, spaced):
            datatype.Free()


@plain
def shared_pointer(comm, file):
    file.Set_view(0, MPI.INT)
    file.Write_ordered(np.full(comm.rank, comm.rank, "i"))
    file.Write_ordered_begin(mine := np.full(2, -comm.rank, "i"))
    file.Write_ordered_end(mine)
    for _ in range(10):
        file.Write_shared(np.arange(3, dtype="i"))
        file.Iwrite_shared(np.arange(3, dtype="i")).Wait()
    settle(comm, file)
    end, got = file.Get_position_shared(), np.zeros(3, "i")
    comm.Barrier()
    file.Seek_shared(1)
    file.Read_ordered(got)
    file.Seek(-2, MPI.SEEK_END)
    return end, got, file.Get_position(), file.Get_size()


@plain
def size_and_queries(comm, file):
    file.Set_size(100)
    file.Preallocate(10)
    status, got, group = MPI.Status(), np.full(30, 9, np.uint8), file.Get_group()
    file.Read_at(80, got, status)
    column = MPI.SHORT.Create_vector(2, 1, 3).Commit()
    file.Set_view(4, MPI.SHORT, column)
    column.Free()
    displacement, etype, filetype, datarep = file.Get_view()
    view = displacement, etype.size, filetype.size, filetype.extent, datarep == "native"
    filetype.Free()
    ranks = group.rank, file.group_size
    group.Free()
    return got, status.count, view, ranks, file.amode == NEW, file.size, file.atomicity


@case(compiled=False, oracle=False, layouts=("threads",), derived=False, driver=on_new_file)
def queries_beside_reads(comm, file):
    """A rank that waits for its turn in the library must leave the GIL to the one whose it is."""
    for _ in range(100):
        for _ in range(comm.rank):
            file.Get_size()
        file.Read_at_all(0, bytearray(8))


@case(compiled=False, oracle=False, layouts=EVERYWHERE, libraries=("mpich",))
def external32(comm):
    def write(comm, file):
        file.Set_view(0, MPI.INT, datarep="external32")
        file.Write_at_all(2 * comm.rank, np.array([comm.rank, 0, 300], "i")[::2])
        file.Set_view()
        file.Read_at_all(0, got := np.zeros(32, np.uint8))
        return got.view(">i4").tolist()

    assert on_new_file(write, comm)[0] == [0, 300, 1, 300, 2, 300, 3, 300]


@case(compiled=False, oracle=False, layouts=EVERYWHERE, driver=on_new_file)
def atomic_mode(comm, file):
    spread = MPI.INT.Create_resized(0, 8).Commit()
    file.Set_view(0, MPI.INT, spread)
    spread.Free()
    file.Set_atomicity(True)
    for _ in range(5):
        file.Write_at(0, np.full(200, comm.rank, "i"))
        file.Read_at(0, got := np.zeros(200, "i"))
        assert np.all(got == got[0]), "two writes were mixed"


@case(compiled=False, oracle=False, layouts=EVERYWHERE, driver=on_new_file)
def nonblocking_collectives_wait_for_nobody(comm, file):
    word = np.zeros(1)
    if comm.rank:
        comm.Recv(word, comm.rank - 1)
    request = file.Iwrite_at_all(8 * comm.rank, word)
    if comm.rank < 3:
        comm.Send(word, comm.rank + 1)
    request.Wait()


@case(compiled=False, oracle=False, layouts=EVERYWHERE)
def modes(comm):
    with new_path(comm) as path:
        with raises(MPI.ERR_NO_SUCH_FILE, "File.Open", "missing"):
            MPI.File.Open(comm, path / "missing", NEW)
        MPI.File.Open(comm, path, NEW | MPI.MODE_EXCL).Close()
        with raises(MPI.ERR_FILE_EXISTS):
            MPI.File.Open(comm, path, NEW | MPI.MODE_EXCL)
        with raises(MPI.ERR_NOT_SAME, "amode"):
            MPI.File.Open(comm, path, NEW if comm.rank else MPI.MODE_RDONLY)
        for _ in range(2):
            file = MPI.File.Open(comm, path, MPI.MODE_WRONLY | MPI.MODE_APPEND)
            file.Write_ordered(b"%d" % comm.rank)
            with raises(MPI.ERR_ACCESS, "WRONLY"):
                file.Read(bytearray(1))
            file.Close()
        assert path.read_bytes() == b"01230123"
        file = MPI.File.Open(comm, path, MPI.MODE_RDONLY | MPI.MODE_DELETE_ON_CLOSE)
        with raises(MPI.ERR_READ_ONLY, "Write_all"):
            file.Write_all(b"x")
        with raises(MPI.ERR_ARG, "Read_at_all", "rank 2", "-1"):
            file.Read_at_all(-(comm.rank == 2), bytearray(1))
        file.Close()
        assert not path.exists()
        with raises(MPI.ERR_FILE, "closed"):
            file.Read(bytearray(1))


def on_full_disk(run, comm):
    with new_path(comm) as path:
        if comm.rank == 0:
            path.symlink_to("/dev/full")
        write_in_vain(run, comm, MPI.File.Open(comm, path, MPI.MODE_WRONLY))


def write_in_vain(run, comm, file):
    spread = MPI.DOUBLE.Create_resized(0, 32).Commit()
    for filetype, count in ((MPI.DOUBLE, 10 * (comm.rank == 1)), (spread, 200_000)):
        file.Set_view(8 * comm.rank, MPI.DOUBLE, filetype)
        for is_blocking in (True, False):
            with raises(MPI.ERR_NO_SPACE):
                run(comm, file, np.ones(count), is_blocking)
    spread.Free()
    with raises(MPI.ERR_NO_SPACE, "Write_at"):
        file.Write_at(0, np.ones(1))
    with contextlib.suppress(MPI.Exception):  # as a device cannot be synchronised
        file.Close()
    assert not file


@case(oracle=False, layouts=EVERYWHERE, driver=on_full_disk)
def full_disk(comm, file, data, is_blocking):
    if is_blocking:
        file.Write_all(data)
    else:
        file.Iwrite_at_all(0, data).Wait()


def on_file_of_mpi4py(run, comm):
    with new_path(comm) as path:
        file = LIBRARY.File.Open(LIBRARY.COMM_WORLD, path, NEW)
        run(comm, MPI.File(file), np.full(4, comm.rank, np.uint8))
        file.Close()
        comm.Barrier()
        assert list(path.read_bytes()) == [0, 0, 1, 1, 2, 2, 3, 3]


@case(oracle=False, layouts=("passthrough",), driver=on_file_of_mpi4py)
def opened_by_mpi4py(comm, file, data):
    file.Write_at_all(2 * comm.rank, data[::2])
