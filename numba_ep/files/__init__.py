"""Files. Each rank opens the library's file on its own, and the ranks agree among themselves.

The library is given only contiguous pieces, so it never reads, changes and writes back a block
that another thread is writing. `views` finds the pieces, `transfers` moves them, and `two_phase`
first joins those of different ranks. What takes several ranks is in `groups`, in Python, on a
communicator and a window of the file's own.
"""
