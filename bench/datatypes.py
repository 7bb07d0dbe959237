"""Kernels for derived datatypes and files. A `_state` function gives the arguments of each."""

import math
import os
import tempfile

import numpy as np

from bench.library import MPI, begin, now


def _slices(edge, axis, ranks, item, shape):
    """The datatypes that cut an array of this shape along an axis, into one slice for each rank."""
    sizes = [edge // ranks if each == axis else length for each, length in enumerate(shape)]
    starts = ([rank * sizes[axis] * (each == axis) for each in range(3)] for rank in range(ranks))
    return tuple(item.Create_subarray(shape, sizes, start).Commit() for start in starts)


def subarray_j_state(size, rank, ranks, axis=1):
    """A cube, and the datatype of a face of `size` bytes."""
    edge = math.isqrt(size // 8)
    face = [1 if each == axis else edge for each in range(3)]
    datatype = MPI.DOUBLE.Create_subarray([edge] * 3, face, [0] * 3).Commit()
    return np.full([edge] * 3, 0.0), datatype


def subarray_k_state(size, rank, ranks):
    """Likewise, for the face whose items lie apart."""
    return subarray_j_state(size, rank, ranks, 2)


def subarray_j(comm, cube, face, n):
    """One way of a round trip of a face."""
    rank = comm.rank
    start = begin(comm)
    for _ in range(n):
        if rank == 0:
            comm.Send([cube, 1, face], 1, 0)
        comm.Recv([cube, 1, face], 1 - rank, 0)
        if rank == 1:
            comm.Send([cube, 1, face], 0, 0)
    return (now() - start) / 2


subarray_k = subarray_j


def transposes_state(edge, rank, ranks):
    """The three pencils of a complex cube on a grid of `ranks` x 1, and their slices."""
    wide, item = (edge // ranks, edge, edge), MPI.C_DOUBLE_COMPLEX
    shapes = wide, wide, (edge, edge // ranks, edge)
    slices = (
        _slices(edge, 2, 1, item, wide), _slices(edge, 1, 1, item, wide),
        _slices(edge, 1, ranks, item, wide), _slices(edge, 0, ranks, item, shapes[2]),
    )  # fmt: skip
    return *(np.full(shape, 0j) for shape in shapes), *slices


def transposes(comm, z, y, x, z_to_y, y_to_z, y_to_x, x_to_y, n):
    """The four transposes of a pencil FFT and its inverse."""
    alone = comm.Split(comm.rank, 0)
    start = begin(comm)
    for _ in range(n):
        alone.Alltoallw([z, z_to_y], [y, y_to_z])
        comm.Alltoallw([y, y_to_x], [x, x_to_y])
        comm.Alltoallw([x, x_to_y], [y, y_to_x])
        alone.Alltoallw([y, y_to_z], [z, z_to_y])
    seconds = now() - start
    alone.Free()
    return seconds


def write_slabs_state(size, rank, ranks, axis=0):
    """This rank's block of an array of `size` bytes, and the datatype of its place in that."""
    shape = size // (8 * 512 * 256), 512, 256
    block = _slices(shape[axis], axis, ranks, MPI.DOUBLE, shape)[rank]
    return np.full(block.size // 8, 1.0), block


def write_columns_state(size, rank, ranks):
    """Likewise, with blocks along the last axis, whose rows interleave in the file."""
    return write_slabs_state(size, rank, ranks, 2)


def write_slabs(comm, data, block, n):
    """A collective write into a new file, as far as the operating system's cache."""
    folder, seconds = comm.bcast(tempfile.mkdtemp() if comm.rank == 0 else None), 0.0
    mode = MPI.MODE_CREATE | MPI.MODE_WRONLY
    for _ in range(n):
        file = MPI.File.Open(comm, f"{folder}/array", mode | MPI.MODE_DELETE_ON_CLOSE)
        start = begin(comm)
        file.Set_view(0, MPI.DOUBLE, block)
        file.Write_all(data)
        seconds += now() - start
        file.Set_size(0)  # or closing would wait for the disk
        file.Close()
    comm.Barrier()
    if comm.rank == 0:
        os.rmdir(folder)
    return seconds


write_columns = write_slabs
