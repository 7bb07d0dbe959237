"""Spectral diffusion in a periodic cube, with a checkpoint that restarts on other ranks.

Each rank has a pencil: the whole of one axis, and a part of the other two. A transform along the
next axis needs a transpose, which is one `Alltoallw` of subarrays, with no packing. The checkpoint
is the cube in C order, so any number of ranks can read it, and so can `np.fromfile`.
"""

import os
import tempfile

import numpy as np

import numba_ep as ep

SHAPE, STEPS, RATE = (20, 18, 16), 4, 0.01


def part(length, parts, index):
    """One of several nearly equal parts of an axis."""
    return range(length * index // parts, length * (index + 1) // parts)


def subarray(shape, box):
    """The datatype of a box, given by a range for each axis, in a complex array."""
    sizes, starts = [len(axis) for axis in box], [axis.start for axis in box]
    return ep.C_DOUBLE_COMPLEX.Create_subarray(shape, sizes, starts).Commit()


class Pencil:
    """This rank's box of the cube when one axis is whole, and an array for it."""

    def __init__(self, axis, *comms):
        self.axis = axis
        others = [other for other in range(3) if other != axis]
        self.box = [range(length) for length in SHAPE]
        for other, comm in zip(others, comms):
            self.box[other] = part(SHAPE[other], comm.size, comm.rank)
        self.values = np.zeros([len(axis) for axis in self.box], complex)

    def slices(self, comm):
        """The datatypes that cut the whole axis into a slice for each rank."""
        shape, datatypes = self.values.shape, []
        for rank in range(comm.size):
            box = [range(length) for length in shape]
            box[self.axis] = part(shape[self.axis], comm.size, rank)
            datatypes.append(subarray(shape, box))
        return datatypes


def transform(steps, function):
    """Transforms along each axis in turn, with a transpose between them."""
    for source, sent, comm, received, target in steps:
        source.values[...] = function(source.values, axis=source.axis)
        comm.Alltoallw([source.values, sent], [target.values, received])
    target.values[...] = function(target.values, axis=target.axis)


def damping(box):
    """What one step multiplies each wave in a box by."""
    waves = np.ix_(*(np.fft.fftfreq(n, 1 / n)[axis] for n, axis in zip(SHAPE, box)))
    return np.exp(-RATE * sum(k**2 for k in waves))


def advance(comm, path):
    """Reads the checkpoint, takes some steps, and writes it back."""
    grid = comm.Create_cart(ep.Compute_dims(comm.size, 2))
    rows, columns = grid.Sub([True, False]), grid.Sub([False, True])
    x, y, z = (Pencil(axis, rows, columns) for axis in range(3))
    forward = [
        (z, z.slices(columns), columns, y.slices(columns), y),
        (y, y.slices(rows), rows, x.slices(rows), x),
    ]
    backward = [step[::-1] for step in forward[::-1]]

    file, mine = ep.File.Open(comm, path, ep.MODE_RDWR), subarray(SHAPE, z.box)
    file.Set_view(0, ep.C_DOUBLE_COMPLEX, mine)
    file.Read_at_all(0, z.values)
    for _ in range(STEPS):
        transform(forward, np.fft.fft)
        x.values *= damping(x.box)
        transform(backward, np.fft.ifft)
    file.Write_at_all(0, z.values)
    file.Close()

    for datatype in [mine, *(each for step in forward for each in step[1] + step[3])]:
        datatype.Free()
    for done in (rows, columns, grid):
        done.Free()


def main(comm):
    start = np.random.default_rng(0).random(SHAPE).astype(complex)
    path = None
    if comm.rank == 0:
        # Ranks on several machines need a folder that all of them can reach.
        descriptor, path = tempfile.mkstemp(".checkpoint")
        os.close(descriptor)
        start.tofile(path)
    path = comm.bcast(path)

    advance(comm, path)
    fewer = comm.Split(ep.UNDEFINED if comm.rank == comm.size - 1 else 0)
    if fewer:
        advance(fewer, path)
        fewer.Free()

    if comm.rank == 0:
        end = np.fromfile(path, complex).reshape(SHAPE)
        os.remove(path)
        exact = np.fft.ifftn(np.fft.fftn(start) * damping(map(range, SHAPE)) ** (2 * STEPS))
        assert np.abs(end - exact).max() < 1e-12
        print(f"{comm.size} ranks, then {comm.size - 1}: peak {end.real.max():.6f}")


if __name__ == "__main__":
    ep.run(main, endpoints=4)
