"""Many whole-program scenarios in one launch, each of which is a test of its own.

A program in `tests/programs` marks functions with `@scenario` and ends with `main()`.
"""

import functools
import re
import sys
import traceback

from harness.launcher import TESTS, launch

PROGRAMS = TESTS / "programs"
_scenarios = {}


def scenario(function):
    """Marks a function that asserts for itself."""
    _scenarios[function.__name__] = function
    return function


def main():
    """Runs the scenarios named on the command line, or all of them."""
    for name in sys.argv[1:] or _scenarios:
        print(f"begin {name}", flush=True)
        try:
            _scenarios[name]()
            print(f"passed {name}", flush=True)
        except BaseException:
            traceback.print_exc(file=sys.stdout)


def raised(kind, function, *args, saying=(), **options):
    """Returns the exception of a call, which must be of exactly this kind and say these things."""
    try:
        function(*args, **options)
    except BaseException as error:
        if type(error) is not kind:
            raise
        text = "\n".join([str(error), *getattr(error, "__notes__", ())])
        assert all(words in text for words in saying), text
        return error
    raise AssertionError(f"no {kind.__name__} was raised")


def names(program):
    """The scenarios of a program, which is not imported."""
    return re.findall(r"^@scenario\ndef (\w+)", (PROGRAMS / program).read_text(), re.MULTILINE)


@functools.cache
def _output(program, env):
    try:
        job = launch(PROGRAMS / program, env=dict(env), check=False)
    except AssertionError as hang:
        return str(hang)
    return f"{job.stdout}\n{job.stderr}\nexit status {job.returncode}"


def check(program, name, **env):
    """Asserts that a scenario passes. The program runs once for each environment."""
    output = _output(program, tuple(env.items()))
    assert f"passed {name}\n" in output, output.partition(f"begin {name}\n")[2] or output
    assert output.endswith("exit status 0"), output
