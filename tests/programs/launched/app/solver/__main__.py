import sys

from . import TOTAL, left

print(left.RANK, TOTAL, __name__, __spec__.name, sys.argv[1:], sys.argv[0].endswith("__main__.py"))
