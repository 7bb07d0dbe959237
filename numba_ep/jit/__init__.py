"""The bottom layer, and the only user of llvmlite and of Numba's internals.

It lets the layers above be written as Python over raw memory (`records`, `primitives`), compiles
them once into a cache (`native`, `build`), and connects them to Python (`bridge`, `callbacks`)
and to users' compiled code (`handles`, `patches`).
"""
