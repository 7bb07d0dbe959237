"""Stands in for parallel h5py, which takes only the MPI library's own communicators.

PyMPDATA-MPI's tests keep their results in HDF5 files. Here a file is one mapped NumPy array.
"""

import numpy as np

__version__ = "none"


class File:
    def __init__(self, path, mode, driver=None, comm=None):
        self._path, self._mode, self._comm = path, mode, comm

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self._comm:
            self._comm.Barrier()

    def create_dataset(self, name, shape, dtype):
        if not self._comm or self._comm.rank == 0:
            np.lib.format.open_memmap(self._path, "w+", dtype, shape)
        self.__exit__()
        return self[name]

    def __getitem__(self, name):
        return np.asarray(np.load(self._path, "r" if self._mode == "r" else "r+"))
