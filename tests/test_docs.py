"""Every Python block of the manual runs, and its table of calls is true."""

import re

import pytest

import numba_ep as ep
from harness import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = {
    f"{page.stem}-{index}": block
    for page in PAGES
    for index, block in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))
}


@pytest.mark.parametrize("name", BLOCKS)
def test_block(launch, name):
    assert "Traceback" not in launch(BLOCKS[name]).stderr


def public_methods(cls):
    """Whether each method that `cls` adds to the classes before it compiles, by name."""
    found = {}
    for name in dir(cls):
        member = getattr(cls, name)
        if callable(member) and not name.startswith("_") and not hasattr(member, "out_of_scope"):
            found[name] = hasattr(member, "compiled")
    return found


def test_the_table_of_calls():
    listed = {}
    for row in re.findall(r"^\| `(\w+)` \|(.*)\|(.*)\|$", (ROOT / "docs/calls.md").read_text(), re.M):
        names = {name: column == 1 for column in (1, 2) for name in re.findall(r"`(\w+)`", row[column])}
        listed[getattr(ep, row[0])] = names
    classes = {cls for cls in vars(ep).values() if hasattr(cls, "numba_type")}
    assert set(listed) == classes
    for cls in classes:
        table = {name: value for base in cls.__mro__[::-1] for name, value in listed.get(base, {}).items()}
        assert table == public_methods(cls), cls
