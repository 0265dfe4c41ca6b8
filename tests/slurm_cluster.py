"""A real Slurm of one node, on loopback, with its own ports, key and folder. Partition `high` preempts `low`."""

import contextlib
import os
import socket
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

from helpers import free_port, wait_until

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=low Nodes=ALL Default=YES PriorityTier=1
PartitionName=high Nodes=ALL PriorityTier=2
"""


def slurm(*argv):
    return subprocess.run(argv, capture_output=True, text=True).stdout


@contextlib.contextmanager
def running_slurm():
    """Slurm's commands reach it through SLURM_CONF."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def start(*argv):
            log = stack.enter_context((folder / f"{argv[0]}.log").open("w"))
            stack.callback(stack.enter_context(subprocess.Popen(argv, stdout=log, stderr=log)).terminate)

        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(CONFIG.format(host=host, folder=folder, ports=(free_port(), free_port())))
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        stack.enter_context(mock.patch.dict(os.environ, SLURM_CONF=str(folder / "slurm.conf")))
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists, 20)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_until(lambda: "idle " in slurm("sinfo"), 60)
        try:
            yield
        finally:
            slurm("scancel", "--me")
            wait_until(lambda: not slurm("squeue", "--noheader"), 60)
