"""The launch of one training run on Google Cloud, as text for the user to run."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from dreamtraj_jax.data.errors import InputError

from .arguments import Arguments

_PORT = 8476


def tpu_launch(argv: Sequence[str], arguments: Arguments) -> str:
    """A gcloud command that starts the run on every host of a pod, each of which has the package installed."""
    if not arguments.zone:
        raise InputError("--cluster=tpu needs the pod's --zone, and its --name")
    remote = shlex.join(["python3", "-m", "dreamtraj_launch", *argv, "--distributed"])
    options = [f"--zone={arguments.zone}", "--worker=all", f"--command={remote}"]
    return shlex.join(["gcloud", "compute", "tpus", "tpu-vm", "ssh", arguments.name, *options])


def gke_manifest(argv: Sequence[str], arguments: Arguments) -> str:
    """An indexed Job with a pod for each node, and the headless Service through which they find the first."""
    import yaml

    if not arguments.image:
        raise InputError("--cluster=gke needs --image, a container image with this package installed")
    name, nodes = arguments.name, arguments.nodes
    cluster = [f"--coordinator={name}-0.{name}:{_PORT}", f"--process=$(JOB_COMPLETION_INDEX)/{nodes}"]
    limits = {
        "nvidia.com/gpu": arguments.gpus,
        "google.com/tpu": arguments.tpus,
        "cpu": arguments.cpus,
        "memory": arguments.memory_gb and f"{arguments.memory_gb}G",
    }
    container = {
        "name": "dreamtraj",
        "image": arguments.image,
        "command": ["dreamtraj"],
        "args": [word.replace("$", "$$") for word in argv] + (cluster if nodes > 1 else []),  # Kubernetes expands $(…).
        "resources": {"limits": {key: value for key, value in limits.items() if value}},
    }
    pod = {
        "subdomain": name,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 60,
        "nodeSelector": dict(pair.partition("=")[::2] for pair in arguments.node_selector or ()),
        "containers": [container],
    }
    job = {
        "completionMode": "Indexed",
        "completions": nodes,
        "parallelism": nodes,
        "backoffLimit": 10 * nodes,
        "podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]},
        "template": {"spec": pod},
    }
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"job-name": name}}
    documents = [
        {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
        for version, kind, spec in (("v1", "Service", service), ("batch/v1", "Job", job))
    ]
    return "# kubectl apply -f THIS_FILE\n" + yaml.safe_dump_all(documents, sort_keys=False)
