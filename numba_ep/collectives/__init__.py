"""The collectives. `describe` turns a call's arguments into one record, and then one of three runs.

`board` and `direct` serve blocking calls whose ranks share memory. `planning` writes every
collective once, as a `schedule` of steps, for all other calls and forms. `library` passes through.
"""
