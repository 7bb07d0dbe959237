"""The commands of `python -m numba_ep`. Each returns what `sys.exit` takes."""
