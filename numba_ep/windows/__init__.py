"""One-sided communication.

An origin reaches a *near* target, whose memory it can address, with loads and stores. To a *far*
one it sends an order, which the target's server carries out with the same code and the same locks.
So there is one mechanism of atomicity, and the MPI library's windows serve pass-through alone.
"""
