from . import COMM_WORLD, right

RANK = COMM_WORLD.rank


def across():
    return right.back()
