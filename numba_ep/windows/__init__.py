"""One-sided communication between endpoints.

A target is *addressable* if the origin can reach its memory with loads and stores, and otherwise
*remote*. Puts and gets to a remote target go through a window of the MPI library (`backing`,
`transport`). Its locks, its accumulates, and whatever the library cannot carry are RMA operations
in messages (`messages`), which the target's `server` applies with the code that addressable origins
use (`updates`, `arbitration`).
"""
