"""The native side of the point-to-point and request calls: checks, then the engine or the library.

The options of a call's number are a request's flags: HELD means that the call returns a request.
"""
