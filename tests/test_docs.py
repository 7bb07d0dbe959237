"""The manual's Python blocks run, its table of calls is true, and its reference is complete."""

import inspect
import re

import pytest

import numba_ep as ep
from harness import ROOT
from numba_ep.jit.builtins import Builtin

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.M | re.S)
BLOCKS = {
    f"{page.stem}-{index}": block
    for page in PAGES
    for index, block in enumerate(BLOCK.findall(page.read_text()))
}
#: The package's own classes and functions.
PUBLIC = {
    name: value
    for name, value in vars(ep).items()
    if name in ep.__all__
    and name not in ep._forwarded
    and (inspect.isclass(value) or inspect.isfunction(value))
    and value.__module__.startswith("numba_ep")
}
HANDLES = {name: cls for name, cls in PUBLIC.items() if hasattr(cls, "numba_type")}


@pytest.mark.parametrize("name", BLOCKS)
def test_block(launch, name):
    assert "Traceback" not in launch(BLOCKS[name]).stderr


def own_members(cls):
    """The methods and properties in scope that no public base of `cls` has, by name."""
    bases = [base for base in cls.__mro__[1:] if base in HANDLES.values()]
    found = {}
    for name in dir(cls):
        member = getattr(cls, name)
        if name.startswith("_") or any(getattr(base, name, None) == member for base in bases):
            continue
        if inspect.ismethod(member) and any(hasattr(base, name) for base in bases):
            continue  # a class method is bound anew for each class
        is_call = inspect.isroutine(member) or isinstance(member, property | Builtin)
        if is_call and not hasattr(member, "out_of_scope"):
            found[name] = member
    return found


def row_of(name):
    """A class's row in the table of calls."""
    columns = [], []
    for call, member in own_members(HANDLES[name]).items():
        columns[not hasattr(getattr(member, "fget", member), "compiled")].append(f"`{call}`")
    return f"| `{name}` | {', '.join(columns[0])} | {', '.join(columns[1])} |"


def entries(rows):
    return {
        f"{name}.{member} under '{heading}'"
        for name, *columns in re.findall(r"^\| `(\w+)` \|(.*)\|(.*)\|$", rows, re.M)
        for heading, column in zip(("compiles", "Python only"), columns)
        for member in re.findall(r"`(\w+)`", column)
    }


def test_the_table_of_calls():
    listed = entries((ROOT / "docs/calls.md").read_text())
    true = entries("\n".join(map(row_of, HANDLES)))
    edits = [f"add {entry}" for entry in sorted(true - listed)]
    edits += [f"remove {entry}" for entry in sorted(listed - true)]
    assert not edits, "in docs/calls.md:\n" + "\n".join(edits)


def test_every_public_name_has_a_docstring():
    named = dict(PUBLIC)
    named.update({f"kernels.{name}": getattr(ep.kernels, name) for name in ep.kernels.__all__})
    for name, cls in HANDLES.items():
        named.update({f"{name}.{member}": value for member, value in own_members(cls).items()})
    assert [name for name, value in named.items() if not value.__doc__] == []


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: numba_ep\.(\w+)$", (ROOT / "docs/reference.md").read_text(), re.M)
    assert set(listed) == {*PUBLIC, "kernels", "types"}
