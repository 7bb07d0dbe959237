from . import left


def back():
    from .left import RANK

    return left.RANK, RANK
