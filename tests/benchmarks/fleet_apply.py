"""The same files on many hosts, by nodetune, by stock pyinfra operations and by Ansible.

python -m tests.benchmarks.fleet_apply [--hosts 20] [--latency 0 50] [--tools ...]

SSH and Python are real. Hardware, cgroups and systemd are SIMULATED: see loopback_hosts.py.
"""

import argparse
import compileall
import hashlib
import json
import os
import posixpath
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks.loopback_hosts import LOOPBACK, delayed, loopback_hosts
from tests.support.machines import ROOT
from tuning.host import cache
from tuning.model.layout import AGENT_UNIT, PROGRAM

ANSIBLE, ANSIBLE_HOME = "ansible-core~=2.19.0", ROOT / ".tools/ansible"
TARGETS = {"ansible": 10, "plain": 10, "pyinfra": 4}
RUNS = {"waves": ("first",), "floor": ("no-op",), "plain": ("no-op",)}
PROFILE = "version: 1\nreserved: {cpus: 2}\n"
STOCK_DEPLOY = """\
from pyinfra.operations import files, systemd
from pyinfra.operations.util import any_changed

done = [files.put(src=src, dest=dest, mode=mode) for src, dest, mode in {files!r}]
done += [files.link(path=path, target=target) for path, target in {links!r}]
systemd.daemon_reload(_if=any_changed(*done))
systemd.service(service={unit!r}, running=True)
"""
FLOOR_DEPLOY = """\
from pyinfra.operations import server

server.shell(commands=[{command!r}])
"""
# On a host that nodetune has tuned: each module that it compiled there.
COMPILING = f"""\
import marshal, os, zipimport
archive, count = zipimport.zipimporter({PROGRAM!r}), 0
for entry in os.scandir({cache.FOLDER!r}):
    name = getattr(marshal.loads(open(entry, "rb").read()), "co_filename", "")
    if name.startswith("nodetune/"):
        compile(archive.get_data(name.removeprefix("nodetune/")), name, "exec")
        count += 1
assert count
"""
ANSIBLE_CONFIG = """\
[defaults]
forks = {forks}
gathering = explicit
strategy = free
interpreter_python = /usr/bin/python3
private_key_file = {home}/key
remote_user = root
[ssh_connection]
pipelining = true
transfer_method = piped
control_path_dir = {home}/masters
ssh_args = -F none -o ControlMaster=auto -o ControlPersist=120s
    -o StrictHostKeyChecking=accept-new -o UserKnownHostsFile={home}/.ssh/known_hosts
"""


class Cost(NamedTuple):
    seconds: float
    controller_cpu: float
    hosts_cpu: float
    channels: float


class Bench:
    """Each tool's method writes its input, and returns its command."""

    def __init__(self, home, hosts):
        self.home, self.hosts, self.ports = home, hosts, []
        self.wanted = {}  # the files, as nodetune left them on a host
        (home / ".ssh").mkdir()
        self._environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "LC_ALL": "C.UTF-8",
            "PYTHONPATH": str(ROOT),
        }

    def _write(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    def _addresses(self):
        return zip((host.name for host in self.hosts), self.ports)

    def _files_and_links(self):
        files = [
            (self._write(f"files{path}", content), path, "755" if path == PROGRAM else "644")
            for path, content in self.wanted.items()
            if isinstance(content, bytes)
        ]
        return files, [(path, to) for path, to in self.wanted.items() if isinstance(to, str)]

    def nodetune(self):
        """All hosts at once, as the other tools go."""
        return [*self.waves(), "--canary", "0", "--wave", "100%"]

    def waves(self):
        """nodetune as it goes by default: a canary, then waves with a health gate."""
        login = {"address": LOOPBACK, "user": "root", "key": str(self.home / "key")}
        hosts = [{"name": name, "port": port, **login} for name, port in self._addresses()]
        group = {"profile": self._write("profile.yaml", PROFILE), "hosts": hosts}
        inventory = self._write("hosts.yaml", json.dumps({"version": 1, "groups": {"g": group}}))
        return [sys.executable, "-m", "tuning", "apply", "-y", "-i", inventory]

    def _pyinfra(self, deploy):
        login = {"ssh_hostname": LOOPBACK, "ssh_user": "root", "ssh_key": str(self.home / "key")}
        hosts = [(name, {"ssh_port": port, **login}) for name, port in self._addresses()]
        inputs = [self._write("hosts.py", f"g = {hosts!r}"), self._write("deploy.py", deploy)]
        return [sys.executable, "-m", "pyinfra", "-y", "--parallel", str(len(hosts)), *inputs]

    def pyinfra(self):
        files, links = self._files_and_links()
        return self._pyinfra(STOCK_DEPLOY.format(files=files, links=links, unit=AGENT_UNIT))

    def floor(self, code="pass"):
        """The least that any tool on pyinfra can do: connect, and start Python once."""
        command = shlex.join(["python3", "-I", "-c", code])
        return self._pyinfra(FLOOR_DEPLOY.format(command=command))

    def compiling(self):
        """The least that a first apply can do: that, and compile its code once."""
        return self.floor(COMPILING)

    def ansible(self):
        """One task reads every checksum, so that a file which is right costs no round trip."""
        files, links = self._files_and_links()
        where = {"paths": ["/etc", posixpath.dirname(PROGRAM)], "recurse": True, "file_type": "any"}
        look = {"find": {**where, "get_checksum": True}, "register": "found", "tags": "look"}

        def unless(path, field="path", value=None):
            matches = f"found.files | selectattr('path', 'eq', '{path}') | map(attribute='{field}')"
            return {"when": f"'{value or path}' not in {matches}"}

        # Given a folder with a slash at its end, `copy` makes it, which saves a task for each.
        tasks = [
            {"copy": {"src": src, "dest": f"{posixpath.dirname(path)}/", "mode": f"0{mode}"}}
            | unless(path, "checksum", hashlib.sha1(self.wanted[path]).hexdigest())
            for src, path, mode in files
        ]
        tasks += [
            {"file": {"path": folder, "state": "directory"}} | unless(folder)
            for folder in {posixpath.dirname(path) for path, _ in links}
        ]
        tasks += [
            {"file": {"src": to, "dest": path, "state": "link"}} | unless(path)
            for path, to in links
        ]
        start = {"systemd_service": {"name": AGENT_UNIT, "state": "started"}}
        play = {
            "hosts": "all",
            "tasks": [look, *({**each, "notify": "reload"} for each in tasks), start],
            "handlers": [{"name": "reload", "systemd_service": {"daemon_reload": True}}],
        }
        self._write("ansible.cfg", ANSIBLE_CONFIG.format(forks=len(self.hosts), home=self.home))
        lines = (f"{n} ansible_host={LOOPBACK} ansible_port={p}\n" for n, p in self._addresses())
        inputs = [
            self._write("hosts.ini", "".join(lines)),
            self._write("p.yml", json.dumps([play])),
        ]
        return [ANSIBLE_HOME / "bin/ansible-playbook", "-i", *inputs]

    def plain(self):
        """The same playbook without that task, so that each file's own task compares it."""
        return [*self.ansible(), "--skip-tags", "look", "-e", '{"found": {"files": []}}']

    def _counters(self):
        own = resource.getrusage(resource.RUSAGE_CHILDREN)
        return (
            own.ru_utime + own.ru_stime,
            sum(host.cpu_seconds() for host in self.hosts),
            sum(host.channels() for host in self.hosts) / len(self.hosts),
        )

    def measure(self, command):
        """The whole command, with no connection open at its start."""
        before, start = self._counters(), time.monotonic()
        done = subprocess.run(
            command,
            cwd=self.home,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        seconds = time.monotonic() - start
        for master in (self.home / "masters").glob("*"):
            leave = ["ssh", "-F", "none", "-S", master, "-O", "exit", LOOPBACK]
            subprocess.run(leave, capture_output=True)
        if done.returncode:
            sys.exit(f"{command} failed:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}")
        time.sleep(0.3)  # a session's time is counted once sshd has reaped it
        return Cost(seconds, *(now - then for now, then in zip(self._counters(), before)))

    def require_tuned(self, tool):
        self.wanted = self.wanted or self.hosts[0].files()
        for host in self.hosts:
            if not (host.is_tuned() and host.files() == self.wanted):
                sys.exit(f"{tool} did not leave {host.name} with the same files, in force")


def install_ansible():
    if not (ANSIBLE_HOME / "bin/ansible-playbook").exists():
        subprocess.run([sys.executable, "-m", "venv", ANSIBLE_HOME], check=True)
        subprocess.run([ANSIBLE_HOME / "bin/pip", "install", "--quiet", ANSIBLE], check=True)


def compare(bench, tools, latency):
    ours = {}
    for tool in ["nodetune", *tools]:
        command = getattr(bench, tool)()
        for run in RUNS.get(tool, ("first", "no-op")):
            for host in bench.hosts if run == "first" else ():
                host.reset()
            cost = bench.measure(command)
            bench.require_tuned(tool)
            ratio = cost.seconds / ours.setdefault(run, cost).seconds
            target = TARGETS.get(tool)
            verdict = f"{target}x {'met' if ratio >= target else 'MISSED'}" if target else ""
            figures = "".join(f"{each:>12.1f}" for each in (*cost, ratio))
            print(f"{latency:>4} ms  {tool:<10}{run:<6}{figures}  {verdict}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=20)
    parser.add_argument("--latency", type=int, nargs="+", default=[0, 50], help="ms, round trip")
    others = ["waves", "floor", "pyinfra", "ansible"]
    parser.add_argument("--tools", nargs="*", choices=[*others, "plain"], default=others)
    options = parser.parse_args()
    if os.geteuid():
        sys.exit("This needs root, to give each host its namespaces.")
    if {"ansible", "plain"} & {*options.tools}:
        install_ansible()
    compileall.compile_dir(ROOT / "tuning", quiet=1)  # as an installed package is
    with (
        tempfile.TemporaryDirectory() as home,
        loopback_hosts(Path(home), options.hosts) as hosts,
    ):
        bench = Bench(Path(home), hosts)
        columns = ("seconds", "own CPU s", "hosts' CPU", "channels", "/ nodetune")
        print(f"{options.hosts} hosts, {os.cpu_count()} cores".ljust(25), end="")
        print("".join(f"{each:>12}" for each in columns))
        for latency in options.latency:
            with delayed([host.port for host in hosts], latency / 1000) as bench.ports:
                compare(bench, options.tools, latency)
        print(f"Each tool left the same {len(bench.wanted)} files and links on every host.")


if __name__ == "__main__":
    main()
