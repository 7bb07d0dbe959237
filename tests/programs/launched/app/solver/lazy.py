from mpi4py import MPI


def __getattr__(name):
    if name != "RANK":
        raise AttributeError(name)
    return MPI.COMM_WORLD.rank
