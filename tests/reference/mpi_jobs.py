"""Runs weft under mpirun: on this host, or on two that are network namespaces with only a cable between them."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from llama_models import Weft

MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe")


def need_mpi():
    if not shutil.which("mpirun"):
        pytest.skip("needs Open MPI (Debian: openmpi-bin and libopenmpi-dev)")


class Ranks(Weft):
    def __init__(self, bin_dir, scratch, count, launcher=MPIRUN):
        need_mpi()
        super().__init__(bin_dir, scratch)
        self.launcher = (*launcher, "-n", count)

    def command(self, *arguments):
        return [str(word) for word in (*self.launcher, self.program, *arguments)]


def processes_of(program, marker):
    """The process ids, by rank, of the job whose environment has WEFT_TEST_JOB=marker."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has ended meanwhile
            if (folder / "exe").readlink() != program:
                continue
            variables = dict(entry.partition(b"=")[::2] for entry in (folder / "environ").read_bytes().split(b"\0"))
            if variables.get(b"WEFT_TEST_JOB") == marker.encode():
                found[int(variables[b"OMPI_COMM_WORLD_RANK"])] = int(folder.name)
    return found


class TwoHosts:
    """Each has its own host name and network, so mpirun starts a daemon on the second, as it would through ssh."""

    NETWORK = "10.213.0"

    def __init__(self, folder):
        self.names = [f"weft-{os.getpid()}-{side}" for side in "ab"]
        self.shell = folder / "remote-shell"
        self.shell.write_text(
            f'#!/bin/sh\nshift\nexec ip netns exec {self.names[1]} unshare --uts sh -c "hostname second; $*"\n'
        )
        self.shell.chmod(0o755)

    def ip(self, side, *words):
        return subprocess.run(["ip", "-n", self.names[side], *words], check=True, capture_output=True, text=True).stdout

    def __enter__(self):
        need_mpi()
        if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", self.names[0]]).returncode != 0:
            pytest.skip("needs iproute2, and the right to make network namespaces")
        try:
            subprocess.run(["ip", "netns", "add", self.names[1]], check=True)
            self.ip(0, "link", "add", "name", "cable", "type", "veth", "peer", "name", "cable", "netns", self.names[1])
            for side in (0, 1):
                self.ip(side, "address", "add", f"{self.NETWORK}.{side + 1}/24", "dev", "cable")
                self.ip(side, "link", "set", "cable", "up")
                self.ip(side, "link", "set", "lo", "up")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in self.names:
            subprocess.run(["ip", "netns", "delete", name], check=False)

    def launcher(self):
        """Ranks alternate between the hosts, and may use only TCP."""
        return (
            *("ip", "netns", "exec", self.names[0], *MPIRUN, "--bind-to", "none", "--map-by", "node"),
            *("--host", f"{self.NETWORK}.1:2,{self.NETWORK}.2:2", "--mca", "plm_rsh_agent", self.shell),
            *("--mca", "pml", "ob1", "--mca", "btl", "self,tcp"),
        )

    def bytes_sent_by_second(self):
        counter = ["ip", "netns", "exec", self.names[1], "cat", "/sys/class/net/cable/statistics/tx_bytes"]
        return int(subprocess.check_output(counter))
