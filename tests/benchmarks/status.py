"""`nodetune status` beside `kubectl get nodes`, on a real API server of its own, in one run.

python -m tests.benchmarks.status [--nodes 5000] [--trials 7]
"""

import argparse
import contextlib
import hashlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kubernetes import client, config

from tests.support.cluster_nodes import tuned_node
from tests.support.machines import ROOT

SCRIPTS = ROOT / "tests/lab/scripts"
API_PORT, ETCD_PORT = 16463, 12579
IMAGES = 25  # kubelet reports up to 50
BASELINE = "kubectl get nodes"


def lab_binaries():
    asked = f'. "{SCRIPTS}/env.sh" && printf %s "$LAB_DIR/k8s-$K8S_VERSION"'
    folder = Path(subprocess.check_output(["bash", "-c", asked], text=True))
    if not (folder / "bin/kube-apiserver").exists():
        sys.exit(f"{folder} holds no Kubernetes. Run `make test-lab` or `make try` once.")
    return folder


@contextlib.contextmanager
def control_plane():
    """Yields the environment in which both commands find it."""
    for port in (API_PORT, ETCD_PORT, ETCD_PORT + 1):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            sys.exit(f"Port {port} is in use. Is this benchmark running already?")
    subprocess.run([SCRIPTS / "install.sh"], check=True)
    with tempfile.TemporaryDirectory() as home:
        Path(home, "bin").symlink_to(lab_binaries() / "bin")
        env = {
            **os.environ,
            "LAB_DIR": home,
            "API_PORT": str(API_PORT),
            "ETCD_PORT": str(ETCD_PORT),
            "KUBECONFIG": f"{home}/pki/admin.kubeconfig",
            "KUBECACHEDIR": f"{home}/cache",
            # An installed package has its bytecode, whatever this shell says.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": f"{home}/bytecode",
            "PATH": os.pathsep.join(
                [f"{home}/bin", str(Path(sys.executable).parent), os.environ["PATH"]]
            ),
        }
        try:
            subprocess.run([SCRIPTS / "control-plane.sh"], env=env, check=True)
            yield env
        finally:
            subprocess.run([SCRIPTS / "down.sh"], env=env, check=True)


def digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def realistic_node(index):
    """With the bulk that kubelet and a cloud provider add, and figures that differ by node."""
    name = f"worker-{index:04}.example.com"
    node = tuned_node(name, production=4000 + index)
    node["metadata"]["labels"] |= {
        "beta.kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
        "kubernetes.io/hostname": name,
        "node.kubernetes.io/instance-type": "general-32",
        "topology.kubernetes.io/region": "north-1",
        "topology.kubernetes.io/zone": f"north-1{'abc'[index % 3]}",
    }
    node["metadata"]["annotations"] |= {
        "node.alpha.kubernetes.io/ttl": "300",
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
    }
    subnet = f"10.{64 + index // 256}.{index % 256}"
    node["spec"] = {"podCIDR": f"{subnet}.0/24", "providerID": f"example://{digest(index)[:20]}"}
    status = node["status"]
    status["conditions"] = [
        {
            "lastHeartbeatTime": "2026-03-01T12:00:00Z",
            "lastTransitionTime": "2026-02-01T12:00:00Z",
            **each,
        }
        for each in [
            *(
                {
                    "type": f"{what}Pressure",
                    "status": "False",
                    "reason": f"KubeletHasSufficient{what}",
                    "message": f"kubelet has sufficient {what} available",
                }
                for what in ("Memory", "Disk", "PID")
            ),
            *status["conditions"],
        ]
    ]
    status["addresses"] = [
        {"type": "InternalIP", "address": f"{subnet}.1"},
        {"type": "Hostname", "address": name},
    ]
    status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": 10250}}
    status["nodeInfo"] = {
        **{key: digest(index, key)[:32] for key in ("machineID", "systemUUID", "bootID")},
        "kernelVersion": "6.1.0-37-amd64",
        "osImage": "Debian GNU/Linux 12 (bookworm)",
        "containerRuntimeVersion": "containerd://1.7.24",
        "kubeletVersion": "v1.34.3",
        "operatingSystem": "linux",
        "architecture": "amd64",
    }
    status["images"] = [
        {
            "names": [
                f"images.example.com/team/service-{image}@sha256:{digest(image)}",
                f"images.example.com/team/service-{image}:v1.{image}.0",
            ],
            "sizeBytes": 20_000_000 + image * 1_234_567,
        }
        for image in ((index * 13 + each * 7) % 400 for each in range(IMAGES))
    ]
    return node


def create_nodes(kubeconfig, count):
    api = client.CoreV1Api(config.new_client_from_config(kubeconfig))

    def create(index):
        response = api.api_client.rest_client.pool_manager.request(
            "POST",
            f"{api.api_client.configuration.host}/api/v1/nodes",
            body=json.dumps(realistic_node(index)),
            headers={"Content-Type": "application/json"},
        )
        assert response.status == 201, response.data
        return len(response.data)

    with ThreadPoolExecutor(4) as pool:
        return statistics.mean(pool.map(create, range(count)))


def seconds(command, env, count):
    started = time.perf_counter()
    done = subprocess.run(command.split(), env=env, capture_output=True, check=True)
    taken = time.perf_counter() - started
    assert done.stdout.count(b"worker-") == count, f"`{command}` did not show every node"
    return taken


def measure(env, count, trials):
    commands = (BASELINE, "nodetune status", "nodetune status --format json")
    # The first round fills kubectl's discovery cache and Python's bytecode cache.
    rounds = [[seconds(each, env, count) for each in commands] for _ in range(trials + 1)]
    return dict(zip(commands, zip(*rounds[1:])))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--trials", type=int, default=7)
    asked = parser.parse_args()
    with control_plane() as env:
        size = create_nodes(env["KUBECONFIG"], asked.nodes)
        times = measure(env, asked.nodes, asked.trials)
    print(
        f"| {asked.nodes:,} Nodes of {size / 1024:.1f} KiB, {asked.trials} runs each "
        "| Least / median / most, s | Median against kubectl |\n|---|---|---|"
    )
    for command, each in times.items():
        median = statistics.median(each)
        ratio = median / statistics.median(times[BASELINE])
        print(f"| `{command}` | {min(each):.2f} / {median:.2f} / {max(each):.2f} | {ratio:.2f}× |")


if __name__ == "__main__":
    main()
