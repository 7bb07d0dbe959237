"""What a row is: `name/size`, where size is the bytes of one rank's block or a problem's size."""

# Each collective's arguments, as the template in collectives.py names them. The root is rank 0.
COLLECTIVES = {
    "barrier": "",
    "bcast": "a",
    "reduce": "a, b",
    "allreduce": "a, b",
    "scan": "a, b",
    "exscan": "a, b",
    "reduce_scatter": "a, b_block, counts",
    "reduce_scatter_block": "a, b_block",
    "gather": "a_block, b",
    "gatherv": "a_block, (b, (counts, displs))",
    "scatter": "a, b_block",
    "scatterv": "(a, (counts, displs)), b_block",
    "allgather": "a_block, b",
    "allgatherv": "a_block, (b, (counts, displs))",
    "alltoall": "a, b",
    "alltoallv": "(a, (counts, displs)), (b, (counts, displs))",
    "alltoallw": "(a, (counts, starts), types), (b, (counts, starts), types)",
    "neighbor_allgather": "a_block, b",
    "neighbor_allgatherv": "a_block, (b, (counts, displs))",
    "neighbor_alltoall": "a, b",
    "neighbor_alltoallv": "(a, (counts, displs)), (b, (counts, displs))",
    "neighbor_alltoallw": "(a, (counts, starts), types), (b, (counts, starts), types)",
}
#: A collective's row whose name ends so is timed on a Cartesian communicator.
ON_GRID = "_cart"

IN_BYTES = {"memory/0", "endpoint_memory/0"}  # every other row is in seconds
ALONE = IN_BYTES | {"first_run/0"}  # measured once, each in a launch of its own


def split(row: str) -> tuple[str, int]:
    """The name and the size of a row."""
    name, size = row.split("/")
    return name, int(size)


def say(*words: object) -> None:
    """Print a line for the driver: `ready`, `lacks ROW`, `value ROW X` or `checksum ROW X`."""
    # One write, so that other ranks' output cannot land inside the line.
    print(f"\nbench {' '.join(map(str, words))}\n", end="", flush=True)
