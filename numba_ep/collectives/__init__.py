"""The collectives. `describe` turns a call's arguments into one record, and `entry` picks a route.

A blocking call on one machine meets on a `board`. Its data is `small`, or goes through the board in
`pieces`, or is worked on `direct`ly in other threads' buffers; `vectors` has the forms with counts.
For all other calls, `planning` writes a `schedule` of messages, which `running` runs.
"""
