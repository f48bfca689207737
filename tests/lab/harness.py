"""Driving the lab. Nothing here imports nodetune: the node is read with its own tools."""

import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

SCRIPTS = Path(__file__).parent / "scripts"
REPOSITORY = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
LAB_DIR = Path(os.environ.get("LAB_DIR", CACHE / "nodetune-lab"))
KEY = LAB_DIR / "pki/ssh_key"
KUBECONFIG = LAB_DIR / "pki/admin.kubeconfig"
PORT = int(os.environ.get("SSH_PORT_BASE", 12220)) + 1
PROFILE = (Path(__file__).parent / "profile.yaml").read_text()
ALL_CPUS = "0-11"

GUARANTEED = {"limits": {"cpu": "500m", "memory": "32Mi"}}
BURSTABLE = {"requests": {"cpu": "100m"}}
BEST_EFFORT = {}


def run(command, check=True, timeout=1500, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=timeout, **options
    )
    assert not check or done.returncode == 0, (
        f"{command}: {done.returncode}\n{done.stdout}\n{done.stderr}"
    )
    return done


def ssh(number, command, stdin=""):
    return run([SCRIPTS / "ssh.sh", number, command], input=stdin).stdout.strip()


def eventually(probe, seconds=180):
    """The guest is emulated, so poll patiently and never assert on speed."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return probe()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


def becomes(read, wanted, seconds=180):
    def matches():
        assert read() == wanted

    eventually(matches, seconds)


def cpu_ids(text):
    spans = (part.partition("-") for part in text.split(",") if part)
    return {cpu for first, _, last in spans for cpu in range(int(first), int(last or first) + 1)}


class Lab:
    def __init__(self, home):
        self.home = home
        self.command = [sys.executable, "-m", "tuning"]
        self.environment = {**os.environ, "HOME": str(home), "PYTHONPATH": str(REPOSITORY)}
        self.boot_options, self.started_with = {}, None

    def script(self, name, *arguments, **variables):
        environment = {**os.environ, "LAB_DIR": str(LAB_DIR), **variables}
        done = run([SCRIPTS / name, *arguments], env=environment, stdin=subprocess.DEVNULL)
        for line in done.stderr.splitlines():
            if " at boot, on attempt " in line:
                warnings.warn(line, stacklevel=2)
        return done.stdout

    def start_afresh(self, **options):
        self.script("down.sh")
        run(["rm", "-rf", LAB_DIR / "etcd"])
        # Another image has another host key on the same port, which nodetune would refuse.
        (self.home / ".ssh/known_hosts").unlink(missing_ok=True)
        self.boot_options = {key: value for key, value in options.items() if key != "NO_JOIN"}
        self.script("up.sh", FRESH="1", **options)
        self.started_with = options

    def reboot(self, **options):
        self.script("down.sh", "1")
        self.script("up.sh", **{**self.boot_options, **options})

    def cut_api(self):
        run(["bash", "-c", '. "$1"; stop tunnel1', "bash", SCRIPTS / "env.sh"])

    def ssh(self, command, stdin=""):
        return ssh(1, command, stdin)

    def kubectl(self, *arguments, stdin=None):
        return run(
            [LAB_DIR / "bin/kubectl", "--kubeconfig", KUBECONFIG, *arguments], input=stdin
        ).stdout

    def get(self, kind, name=None):
        return json.loads(self.kubectl("get", kind, *([name] if name else []), "-ojson"))

    # nodetune, as a user runs it

    def profile_file(self, profile):
        path = self.home / "profile.yaml"
        path.write_text(profile)
        return path

    def nodetune(self, command, profile=None, *options, exits=0, user="ops"):
        target = ["--host", f"{user}@127.0.0.1:{PORT}", "--key", KEY]
        target += ["-p", self.profile_file(profile)] if profile else []
        target += ["-y"] if command in ("apply", "rollback", "remove") else []
        done = run(
            [*self.command, command, *target, "--format", "json", *options],
            check=False,
            env=self.environment,
            cwd=self.home,
        )
        assert "Traceback" not in done.stderr, done.stderr
        host = json.loads(done.stdout)["hosts"][0]
        assert exits in (None, done.returncode), (
            f"exit {done.returncode}: {host['error']}\n{faults(host)}"
        )
        return host

    def ask(self, *words):
        """What a command that prints no JSON prints."""
        target = ["--host", f"ops@127.0.0.1:{PORT}", "--key", KEY]
        return run([*self.command, *words, *target], env=self.environment, cwd=self.home).stdout

    def assert_verified(self, profile, *options):
        assert self.nodetune("verify", profile, *options)["checks"]

    def write_inventory(self, folder, profile):
        host = {
            "name": "node1",
            "address": "127.0.0.1",
            "port": PORT,
            "user": "ops",
            "key": str(KEY),
        }
        groups = {"lab": {"profile": str(self.profile_file(profile)), "hosts": [host]}}
        (folder / "inventory/hosts.yaml").write_text(json.dumps({"version": 1, "groups": groups}))

    def ssh_commands_run(self):
        """By the user that nodetune logs in as; the harness itself is root."""
        return self.ssh("journalctl --sync; journalctl -t sshd -ocat").count(
            "Starting session: command for ops"
        )

    # pods

    def pod_manifest(self, name, resources, metadata=None):
        container = {
            "name": "main",
            "image": "localhost/busybox:lab",
            "imagePullPolicy": "Never",
            "command": ["sh", "-c", "grep _allowed_list /proc/self/status; exec sleep 999999"],
            "env": [{"name": "LAB_POD", "value": name}],
            "resources": resources,
        }
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, **(metadata or {})},
            "spec": {
                "terminationGracePeriodSeconds": 1,
                "dnsPolicy": "Default",
                "enableServiceLinks": False,
                "containers": [container],
            },
        }

    def create(self, manifest):
        self.kubectl("create", "-f", "-", stdin=json.dumps(manifest))

    def create_pod(self, name, resources, metadata=None):
        self.create(self.pod_manifest(name, resources, metadata))

    def wait_ready(self, *names):
        pods = [f"pod/{name}" for name in names]
        try:
            self.kubectl("wait", "--for=condition=Ready", "--timeout=300s", *pods)
        except AssertionError:
            print(self.kubectl("describe", *pods, "node/node1"))
            print(self.ssh("journalctl -u nodetune-agent -n 40"))
            raise

    def start_pods(self, **pods):
        for name, resources in pods.items():
            self.create_pod(name, resources)
        self.wait_ready(*pods)

    def delete_pods(self, *names):
        self.kubectl("delete", "pods", *(names or ["--all"]), "--timeout=300s")

    def first_instruction(self, pod, what="Cpus"):
        """As the pod itself logged it, in its latest start."""
        log = self.ssh(f"cat $(ls -t /var/log/pods/*_{pod}_*/main/*.log | head -1)")
        return next(line.split()[-1] for line in log.splitlines() if f"{what}_allowed_list" in line)

    def pod_processes(self):
        """Pod name → (PID, CPUs)."""
        script = """for pid in $(pgrep -f '^sleep 999999'); do
            name=$(grep -z ^LAB_POD= /proc/$pid/environ | tr -d '\\0')
            echo $name $pid $(grep Cpus_allowed_list /proc/$pid/status); done"""
        rows = [line.split() for line in self.ssh(script).splitlines()]
        return {row[0].removeprefix("LAB_POD="): (row[1], row[-1]) for row in rows if len(row) == 4}

    def pod_mems(self, pod):
        return self.ssh(f"grep Mems_allowed_list /proc/{self.pod_pids()[pod]}/status").split()[-1]

    def warnings_about(self, name):
        events = self.get("events")["items"]
        return [
            each["message"]
            for each in events
            if (each["involvedObject"]["name"], each["type"], each["source"].get("component"))
            == (name, "Warning", "nodetune")
        ]

    def pod_cpus(self):
        return {name: cpus for name, (_, cpus) in self.pod_processes().items()}

    def pod_pids(self):
        return {name: pid for name, (pid, _) in self.pod_processes().items()}

    # the node

    def cpus_of(self, program):
        return self.ssh(f"grep Cpus_allowed_list /proc/$(pgrep -ox {program})/status").split()[-1]

    def user_task_cpus(self):
        """Every affinity that some user-space thread has."""
        threads = "ps --ppid 2 -p 2 -N -o pid= | sed 's/ //g; s|$|/task/*/status|'"
        script = f"cd /proc; grep -sh Cpus_allowed_list $({threads}) | sort -u"
        return {line.split()[-1] for line in self.ssh(script).splitlines()}

    def kubelet_pid(self):
        return self.ssh("systemctl show -P MainPID kubelet")

    def restart_kubelet(self):
        self.ssh("systemctl restart kubelet")
        self.wait_for_kubelet()

    def wait_for_kubelet(self):
        run_id = "$(systemctl show -P InvocationID kubelet)"
        started = f"journalctl -ocat _SYSTEMD_INVOCATION_ID={run_id} | grep 'Starting CPU manager'"
        eventually(lambda: self.ssh(f"curl -sf 127.0.0.1:10248/healthz && {started}"))

    def allocatable(self, resource):
        return self.get("node", "node1")["status"]["allocatable"].get(resource)

    def state(self):
        """Files, disks and effective cpusets: all that `remove` must put back."""
        files = self.ssh(
            "find /etc /usr/local /opt /var/lib/nodetune /run/systemd/system.control -printf '%p "
            "%y %m %u %l\\n' 2>/dev/null;"
            "find /run/systemd/system /sys/fs/cgroup -name '*nodetune*';"
            "find /etc /var/lib/kubelet/config.yaml -type f -exec md5sum {} +"
        )
        cpusets = self.ssh(
            "find /sys/fs/cgroup -name 'cpuset.*effective*' -exec cat {} + 2>/dev/null | sort -u"
        )
        disks = self.ssh(
            "grep -o '\\[.*\\]' /sys/block/vd?/queue/scheduler; grep -s enable=1 "
            "/sys/fs/cgroup/io.cost.qos;"
            "find /sys/fs/cgroup -name '*io*.weight*' -exec grep : {} + ; true"
        )
        node = self.get("node", "node1")
        return {
            "node": (
                node["metadata"]["labels"],
                set(node["metadata"].get("annotations", {})),
                {each["type"] for each in node["status"]["conditions"]},
                set(node["status"]["capacity"]) | set(node["status"]["allocatable"]),
            ),
            "files": set(files.splitlines()) - {"/run/systemd/system.control d 755 root "},
            "cpusets": set(cpusets.split()),
            "tasks": self.user_task_cpus(),
            "disks": disks,
        }


def faults(host):
    return {
        check["target"]: check["status"]
        for check in host.get("checks", [])
        if check["status"] != "ok"
    }


def impacts(host):
    return {change["impact"] for change in host["changes"]}
