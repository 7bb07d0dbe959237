"""Numbers and tables as text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def seconds(value: float) -> str:
    """Return a time in a unit that suits it."""
    scale, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "us")
    return f"{value * scale:.1f} {unit}"


def size(nbytes: float) -> str:
    """Return a number of bytes in a unit that suits it."""
    power = min(max(int(nbytes).bit_length() - 1, 0) // 10, 4)
    return f"{nbytes / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def printable(text: str) -> str:
    """Return a user's text with its control characters spelt out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def print_table(rows: Iterable[Sequence[object]], alignments: str) -> None:
    """Print rows in columns, each aligned as its character in `alignments` says: < or >."""
    texts = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts)]
    for row in texts:
        print("  ".join(map("{:{}{}}".format, row, alignments, widths)).rstrip())
