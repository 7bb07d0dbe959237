"""The Numba types of the handles, for signatures, typed containers and the fields of jitclasses."""

from numba_ep.buffers.from_compiled import datatype_type
from numba_ep.interface.base import CommBase
from numba_ep.interface.file import File
from numba_ep.interface.group import Group
from numba_ep.interface.message import Message
from numba_ep.interface.op import Op
from numba_ep.interface.request import Request
from numba_ep.interface.status import status_type
from numba_ep.interface.win import Win
from numba_ep.launch.team import Team

comm = CommBase.numba_type
datatype = datatype_type
file = File.numba_type
group = Group.numba_type
message = Message.numba_type
op = Op.numba_type
request = Request.numba_type
status = status_type
team = Team.numba_type
win = Win.numba_type
