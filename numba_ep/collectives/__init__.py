"""The collectives. `describe` turns a call's arguments into one record, and then one of three runs.

`small` and `direct` serve blocking calls whose ranks can meet on a `board`. `planning` writes every
collective once, as a `schedule` of steps, for all other calls and forms. `library` passes through.
"""
