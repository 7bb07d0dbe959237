"""Three hosts on this machine, each with its own network, name and /dev/shm.

A host is a set of namespaces, inside one user namespace, so no privilege is needed. Its only way
out is a TAP device, whose frames a thread of this process hands to the other hosts, late or never
if asked to. So no traffic can leave them. They share all other files, as a cluster's nodes do.
"""

import collections
import contextlib
import fcntl
import json
import os
import select
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from harness.launcher import ENVIRONMENT, MPIEXEC, library

NAMES = "host0", "host1", "host2"
PROCESSES_EACH = 2
PROCESSES = PROCESSES_EACH * len(NAMES)
_PATH = os.pathsep.join([ENVIRONMENT["PATH"], "/usr/sbin", "/sbin"])
_SLOTS = (PROCESSES_EACH,) * len(NAMES)
_NAMESPACES = ["--net", "--uts", "--mount"]
_TUNSETIFF, _IFF_TAP, _IFF_NO_PI = 0x400454CA, 0x2, 0x1000
_SET_UP = """
mount -t tmpfs tmpfs /dev/shm
mount -t sysfs sysfs /sys
mount --bind {folder}/hosts /etc/hosts
ip link set lo up
ip link set eth0 address 02:00:00:00:00:0{index} mtu 65000 addrgenmode none
ip address add {address}/24 dev eth0
ip link set eth0 up
"""
_SCRIPTS = {
    # Runs a command on a host, in the same directory.
    "enter": """#!/bin/sh
keeper=$(cat "${0%/*}/$1"); shift
exec nsenter --target "$keeper" --net --uts --mount env --chdir "$PWD" "$@"
""",
    # What mpiexec calls in place of ssh.
    "shell": """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1; shift
exec "${0%/*}/enter" "$host" sh -c "$*"
""",
}


class Unavailable(Exception):
    """This machine does not let us make the hosts."""


def _address(index):
    return f"192.0.2.{index + 1}"  # a range that is kept for examples


def _be_host(index, folder):
    """Sets up the namespaces that this process is in, and keeps them until its input closes."""
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, _TUNSETIFF, struct.pack("16sH22x", b"eth0", _IFF_TAP | _IFF_NO_PI))
    socket.sethostname(NAMES[index])
    script = _SET_UP.format(folder=folder, index=index, address=_address(index))
    subprocess.run(["sh", "-ec", script], check=True)
    parent = socket.socket(fileno=0)
    socket.send_fds(parent, [b"ready"], [tap])
    parent.recv(1)


class Hosts:
    """A context manager. `launch(..., processes=PROCESSES, env=hosts.environment())` uses them."""

    def __init__(self):
        #: The seconds that a frame takes from one host to another.
        self.delay = 0.0
        #: The indices of the hosts whose link is cut.
        self.cut = set()
        self._keepers, self._taps = [], []
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        with self._stack as stack:
            for tool in ("ip", "mount", "nsenter", "unshare"):
                if not shutil.which(tool, path=_PATH):
                    raise Unavailable(f"the command {tool} is not installed")
            self._folder = folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            lines = [f"{_address(index)} {name}\n" for index, name in enumerate(NAMES)]
            (folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *lines]))
            for name, script in _SCRIPTS.items():
                (folder / name).write_text(script)
                (folder / name).chmod(0o755)
            for index in range(len(NAMES)):
                self._make_host(index)
            stack.callback(self.end_jobs)
            stop, stopping = map(stack.enter_context, socket.socketpair())
            switch = threading.Thread(target=self._carry_frames, args=(stopping,), daemon=True)
            switch.start()
            stack.callback(switch.join)
            stack.callback(stop.send, b"stop")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def _as_owner(self):
        return ["nsenter", f"--target={self._keepers[0].pid}", "--user", "--preserve-credentials"]

    def _make_host(self, index):
        unshare = [*self._as_owner(), "unshare"] if index else ["unshare", "--map-root-user"]
        command = [*unshare, *_NAMESPACES, sys.executable, "-m", __name__, str(index), self._folder]
        ours, theirs = socket.socketpair()
        with theirs:
            keeper = subprocess.Popen(
                command, env=ENVIRONMENT | {"PATH": _PATH}, stdin=theirs, stderr=subprocess.PIPE
            )
        self._stack.enter_context(keeper)
        self._stack.enter_context(ours).settimeout(60)
        taps = socket.recv_fds(ours, 16, 1)[1]
        if not taps:
            raise Unavailable(keeper.stderr.read().decode().strip())
        self._stack.callback(os.close, taps[0])
        self._keepers.append(keeper)
        self._taps.append(taps[0])
        (self._folder / NAMES[index]).write_text(str(keeper.pid))

    def _carry_frames(self, stopping):
        on_the_way = collections.deque()
        while True:
            patience = max(0, on_the_way[0][0] - time.monotonic()) if on_the_way else None
            ready = select.select([stopping, *self._taps], [], [], patience)[0]
            if stopping in ready:
                return
            for tap in ready:
                frame, source = os.read(tap, 1 << 16), self._taps.index(tap)
                is_broadcast = frame[0] & 1
                for target in range(len(NAMES)) if is_broadcast else [frame[5]]:
                    if target != source and self.cut.isdisjoint((source, target)):
                        on_the_way.append((time.monotonic() + self.delay, target, frame))
            while on_the_way and on_the_way[0][0] <= time.monotonic():
                _, target, frame = on_the_way.popleft()
                os.write(self._taps[target], frame)

    def environment(self, slots=_SLOTS):
        """The variables for a launch that starts on the first host, with so many slots on each."""
        shell, hostfile = self._folder / "shell", self._folder / "-".join(map(str, slots))
        is_hydra = library() == "mpich"
        line = "{}:{}\n" if is_hydra else "{} slots={}\n"
        hostfile.write_text("".join(map(line.format, NAMES, slots)))
        options = ["-launcher", "ssh", "-launcher-exec", shell] if is_hydra else []
        options += ["-machinefile", hostfile]
        enter = [*self._as_owner(), str(self._folder / "enter"), NAMES[0]]
        return {
            "HARNESS_MPIEXEC": json.dumps([*enter, MPIEXEC, *map(str, options)]),
            "OMPI_MCA_plm_rsh_agent": shell,
            "PRTE_MCA_plm_ssh_agent": shell,
            # UCX sees one kernel, and would take a short cut through its memory.
            "UCX_TLS": "tcp,self",
            "OMPI_MCA_pml": "ob1",
            "UCX_NET_DEVICES": "eth0",
            "FI_TCP_IFACE": "eth0",
            "OMPI_MCA_btl_tcp_if_include": "eth0",
        }

    def shared_files(self):
        """What is in the hosts' /dev/shm."""
        folders = [Path(f"/proc/{keeper.pid}/root/dev/shm") for keeper in self._keepers]
        return [path for folder in folders for path in folder.iterdir()]

    def end_jobs(self):
        """Kills all that was started on the hosts, as a cut link strands the launcher's helpers."""
        keepers = {keeper.pid for keeper in self._keepers}
        networks = {os.readlink(f"/proc/{pid}/ns/net") for pid in keepers}
        for pid in set(psutil.pids()) - keepers:
            with contextlib.suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{pid}/ns/net") in networks:
                    psutil.Process(pid).kill()


if __name__ == "__main__":
    _be_host(int(sys.argv[1]), sys.argv[2])
