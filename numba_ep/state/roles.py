"""What the arguments of an entry mean, which is all that the timeline needs to record a call.

An *entry* is a native that a method of the interface calls. It is traced if it annotates its first
parameter with one of the handles below. If it takes no `Call`, that annotation names its call too:
`word: Annotated[roles.Comm, _DUP]`. Its first `Buffer` is what it sends, and its second what it
receives.
"""

from __future__ import annotations

import enum
from typing import Annotated

from numba_ep.buffers.buffer import Words


class Subject(enum.Enum):
    """The kind of object that a call acts on."""

    COMM, REQUEST, WINDOW, FILE = range(4)


# Each string is a field of the recorder's `Plan`.
Comm = Annotated[int, "word", Subject.COMM]
Request = Annotated[int, "word", Subject.REQUEST]
Requests = Annotated[Words, "requests", Subject.REQUEST]
Window = Annotated[int, "word", Subject.WINDOW]
File = Annotated[int, "word", Subject.FILE]
Call = Annotated[int, "call"]
Dest = Annotated[int, "dest"]
SendTag = Annotated[int, "sendtag"]
Source = Annotated[int, "source"]
RecvTag = Annotated[int, "recvtag"]
Root = Annotated[int, "root"]
#: The address of a status, or 0.
Status = Annotated[int, "status"]
Statuses = Annotated[Words, "statuses"]
#: Where `Waitsome` puts the indices of the requests that it has completed.
Indices = Annotated[Words, "found"]
