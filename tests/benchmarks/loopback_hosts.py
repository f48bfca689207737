"""Hosts on loopback: each is a real sshd and a real Python, shut into a scratch folder.

A host has its own mount and PID namespaces, and its folder for a root. It sees this machine's
programs read-only, and none of its /etc, /run or /sys. Its hardware and cgroups are plain files,
and its systemd is the shell scripts below. This needs root on Debian 12, and installs nothing.
"""

import asyncio
import contextlib
import functools
import multiprocessing
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

from tests.support.fake_node import FakeNode

LOOPBACK = "127.0.0.1"
CHANGEABLE = ("etc", "run", "sys", "var", "usr/local/sbin", "root")

SYSTEMCTL = r"""#!/bin/sh
verb= units=
for word; do
    case $word in
        -*) ;;
        *.*) units="$units $word" ;;
        *) verb=${verb:-$word} ;;
    esac
done
case $verb in
    show) for unit in $units; do
        load=not-found active=inactive sub=dead
        [ ! -e "/etc/systemd/system/$unit" ] || load=loaded
        [ ! -e "/run/$unit.active" ] || active=active sub=running
        printf 'Id=%s\nLoadState=%s\nActiveState=%s\nSubState=%s\n\n' $unit $load $active $sub
    done ;;
    start|restart) for unit in $units; do : > "/run/$unit.active"; done ;;
    daemon-reload) : > /run/reloaded ;;
    *) echo "the stand-in for systemctl cannot $verb" >&2; exit 1 ;;
esac
"""
# A scope runs its command. A service would run apart from the caller, so it is left out.
SYSTEMD_RUN = """#!/bin/sh
[ "$1" = --scope ] || exit 0
while [ "${1#--}" != "$1" ]; do shift; done
exec "$@"
"""
ENTER = """set -eu
cd "$1"
for folder in usr/bin usr/lib usr/lib64 usr/share; do
    [ ! -d "/$folder" ] || mount --bind -o ro "/$folder" "$folder"
done
mount --bind -o ro "$2" opt/ssh
for name in systemctl systemd-run; do
    [ ! -e "usr/bin/$name" ] || mount --bind "usr/local/bin/$name" "usr/bin/$name"
done
for name in null urandom; do mount --bind "/dev/$name" "dev/$name"; done
mount -t proc -o ro proc proc
exec env -i LD_LIBRARY_PATH="/opt/ssh/usr/lib/$(uname -m)-linux-gnu" /usr/sbin/chroot . \
    /opt/ssh/usr/sbin/sshd -D -e -f /opt/sshd_config -p "$3"
"""
SSHD_CONFIG = f"""\
ListenAddress {LOOPBACK}
HostKey /opt/host_key
AuthorizedKeysFile /opt/key.pub
AuthenticationMethods publickey
StrictModes no
PidFile none
LogLevel VERBOSE
Subsystem sftp internal-sftp
"""


def free_port():
    with socket.create_server((LOOPBACK, 0)) as server:
        return server.getsockname()[1]


class Host:
    def __init__(self, home, name):
        self.name, self.root, self._template = name, home / name, home / "template"
        self.port, self._log = free_port(), home / f"{name}.log"
        shutil.copytree(self._template, self.root, symlinks=True)
        namespaces = ["unshare", "--mount", "--pid", "--fork", "--kill-child"]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*namespaces, "sh", "-c", ENTER, "sh", self.root, home / "ssh", str(self.port)],
                stdin=subprocess.DEVNULL,
                stderr=log,
            )
        while "Server listening" not in self._log.read_text():
            if self._process.poll() is not None:
                raise SystemExit(f"{name} did not start:\n{self._log.read_text()}")
            time.sleep(0.02)

    def reset(self):
        for folder in CHANGEABLE:
            shutil.rmtree(self.root / folder)
            shutil.copytree(self._template / folder, self.root / folder, symlinks=True)

    def files(self):
        """What is new or changed in /etc and /usr/local/sbin: bytes, or where a link leads."""
        now, first = _contents(self.root), _contents(self._template)
        return {path: each for path, each in now.items() if first.get(path) != each}

    def is_tuned(self):
        marks = ("reloaded", "nodetune-agent.service.active")
        return all((self.root / "run" / each).exists() for each in marks)

    def channels(self):
        return self._log.read_text().count("Starting session")

    def cpu_seconds(self):
        """Of sshd's sessions that have ended, and all that they ran."""
        pid = self._process.pid
        sshd = Path(f"/proc/{pid}/task/{pid}/children").read_text().strip()
        fields = Path(f"/proc/{sshd}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

    def stop(self):
        self._process.kill()
        self._process.wait()


def _contents(root):
    paths = (path for top in ("etc", "usr/local/sbin") for path in (root / top).rglob("*"))
    return {
        f"/{path.relative_to(root)}": os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in paths
        if path.is_symlink() or path.is_file()
    }


def _prepare(home):
    quietly = functools.partial(subprocess.run, cwd=home, check=True, capture_output=True)
    quietly(["apt-get", "download", "openssh-server", "libwrap0"])
    for package in home.glob("*.deb"):
        quietly(["dpkg", "-x", package, "ssh"])
    node = FakeNode(home / "template")
    shutil.rmtree(node.path("/proc"))
    folders = "proc tmp root opt/ssh run/sshd etc/default dev/shm"
    for folder in f"{folders} usr/bin usr/lib usr/lib64 usr/share usr/local/sbin".split():
        node.make_folder(folder)
    for name in ("bin", "lib", "lib64"):
        node.path(name).symlink_to(f"usr/{name}")
    node.put("/etc/passwd", "root:*:0:0::/root:/bin/sh\nsshd:*:100:100::/run/sshd:/bin/false\n")
    node.put("/etc/group", "root:x:0:\n")
    node.put("/opt/sshd_config", SSHD_CONFIG)
    for name in ("null", "urandom"):
        node.put(f"/dev/{name}", "")
    for name, script in (("systemctl", SYSTEMCTL), ("systemd-run", SYSTEMD_RUN)):
        node.write(f"/usr/local/bin/{name}", script, 0o755)
    for key in (home / "key", node.path("/opt/host_key")):
        quietly(["ssh-keygen", "-t", "ed25519", "-N", "", "-f", key])
    shutil.copy(home / "key.pub", node.path("/opt/key.pub"))


@contextlib.contextmanager
def loopback_hosts(home, count):
    """Root logs in with the key `home`/key."""
    _prepare(home)
    with contextlib.ExitStack() as stack:
        hosts = []
        for number in range(count):
            hosts.append(Host(home, f"host{number:02}"))
            stack.callback(hosts[-1].stop)
        yield hosts


async def _relay(reader, writer, delay):
    """Each chunk is held back, but none waits for the one before it, as on a long wire."""
    queue = asyncio.Queue()

    async def deliver():
        while True:
            due, chunk = await queue.get()
            await asyncio.sleep(due - time.monotonic())
            if not chunk:
                return writer.close()
            writer.write(chunk)

    delivery = asyncio.create_task(deliver())
    with contextlib.suppress(ConnectionError):
        while chunk := await reader.read(1 << 16):
            queue.put_nowait((time.monotonic() + delay, chunk))
    queue.put_nowait((time.monotonic() + delay, b""))
    await delivery


def _proxy(listeners, round_trip):
    async def connect(port, near_reader, near_writer):
        near_writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.sleep(round_trip)  # TCP's own handshake
        far_reader, far_writer = await asyncio.open_connection(LOOPBACK, port)
        await asyncio.gather(
            _relay(near_reader, far_writer, round_trip / 2),
            _relay(far_reader, near_writer, round_trip / 2),
        )

    async def serve():
        servers = [
            await asyncio.start_server(functools.partial(connect, port), sock=listener)
            for port, listener in listeners.items()
        ]
        await asyncio.gather(*(each.serve_forever() for each in servers))

    asyncio.run(serve())


@contextlib.contextmanager
def delayed(ports, round_trip):
    """Other ports, which lead to these with `round_trip` seconds of latency."""
    if not round_trip:
        yield ports
        return
    listeners = {port: socket.create_server((LOOPBACK, 0)) for port in ports}
    proxy = multiprocessing.get_context("fork").Process(target=_proxy, args=(listeners, round_trip))
    proxy.start()
    try:
        yield [each.getsockname()[1] for each in listeners.values()]
    finally:
        proxy.kill()
        proxy.join()
        for listener in listeners.values():
            listener.close()
