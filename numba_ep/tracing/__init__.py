"""The timeline that `NUMBA_EP_TRACE` asks for.

`stand_ins` puts `recorder` in front of every call, which fills `tracks` in mapped files (`spools`).
`chrome` turns those into events, and `timeline` adds them to the job's one file. With tracing off
no stand-in exists, so the same compiled code runs either way, and pays nothing.
"""
