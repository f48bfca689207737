"""Jump hosts, sudo passwords and Nodes by selector, from a real process over SSH on loopback."""

import contextlib
import json
import os
import pty
import shutil
import subprocess
import sys
import threading
from http.server import HTTPServer

import paramiko
import pytest

from tests.support.fake_node_list import Handler, kubeconfig
from tests.support.login_hosts import HOST_KEY, PASSWORD, SNAPSHOT, SshServer, stand_ins
from tests.support.machines import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="nodes run Linux")
NODETUNE = [sys.executable, "-m", "tuning"]


class Site:
    """node.invalid lies behind `inner`, and inner.invalid behind `outer`."""

    def __init__(self, home):
        self.home = home
        key, gate_key = paramiko.ECDSAKey.generate(), paramiko.ECDSAKey.generate()
        key.write_private_key_file(str(home / "key"))
        gate_key.write_private_key_file(str(home / "gate-key"))
        self.node = SshServer("ops", key, stand_ins(home / "bin"))
        self.inner = SshServer("gate", gate_key, routes={("node.invalid", 22): self.node})
        self.outer = SshServer("gate", gate_key, routes={("inner.invalid", 22): self.inner})
        self.jump = f"gate@127.0.0.1:{self.inner.port}"
        self.env = {"HOME": str(home), "PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"}
        shutil.copy(ROOT / "profiles/minimal.yaml", home)

    def inventory(self, hosts=("a",), **keys):
        defaults = {"user": "ops", "key": "key", "profile": "minimal.yaml", **keys}
        where = {"address": "node.invalid"}
        if "jump" not in keys and "sshConfig" not in keys:
            where = {"address": "127.0.0.1", "port": self.node.port}
        groups = {"g": {"hosts": [{"name": name, **where} for name in hosts]}}
        self.write("hosts.yaml", json.dumps({"version": 1, "defaults": defaults, "groups": groups}))

    def write(self, name, text):
        (self.home / name).write_text(text, "utf-8")

    def run(self, command="snapshot -i hosts.yaml", program=NODETUNE, **env):
        done = subprocess.run(
            [*program, *command.split()],
            cwd=self.home,
            env={**self.env, **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            start_new_session=True,  # no terminal to ask on
        )
        assert "Traceback" not in done.stderr
        self.assert_no_secret(done.stdout + done.stderr)
        return done

    def assert_no_secret(self, output):
        files = [*self.home.glob("bin/seen"), *self.home.glob("snapshots/**/*.json")]
        texts = [output, *self.node.commands, *(each.read_text("utf-8") for each in files)]
        assert not any("s3cret" in text for text in texts)

    def has_snapshot(self, name="a"):
        return (self.home / f"snapshots/{name}.json").read_text() == SNAPSHOT.read_text()


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    for server in (site.node, site.inner, site.outer):
        server.close()


def test_many_hosts_share_one_login_to_their_jump_host(site):
    site.inventory("abcde", jump=site.jump, jumpKey="gate-key", sudoPasswordEnv="OURS")
    assert site.run(OURS=PASSWORD).returncode == 0
    assert all(map(site.has_snapshot, "abcde"))
    assert (len(site.inner.transports), len(site.node.transports)) == (1, 5)
    assert "sudo -S" in (site.home / "bin/seen").read_text()


def test_two_jumps_and_a_password_file_saved_on_windows(site):
    (site.home / "password").write_bytes(f"{PASSWORD}\r\n".encode("utf-8-sig"))
    hops = [f"gate@127.0.0.1:{site.outer.port}", "gate@inner.invalid"]
    site.inventory(jump=hops, jumpKey="gate-key", sudoPasswordFile="password")
    assert site.run().returncode == 0
    assert site.has_snapshot()


def test_a_change_gets_the_inventorys_password_too(site):
    site.inventory(jump=site.jump, jumpKey="gate-key", sudoPasswordEnv="OURS")
    site.run("pause -i hosts.yaml", OURS=PASSWORD)
    assert '"action": "pause"' in (site.home / "bin/seen").read_text()  # it reached python3


def test_proxy_jump_in_the_ssh_configuration(site):
    site.write(
        "config",
        "Host *\n  StrictHostKeyChecking accept-new\nHost node.invalid\n  ProxyJump gate\n"
        f"Host gate\n  HostName 127.0.0.1\n  Port {site.inner.port}\n  User gate\n"
        f"  IdentityFile {site.home}/gate-key\n",
    )
    site.inventory(sshConfig="config")
    assert site.run(NODETUNE_SUDO_PASSWORD=PASSWORD).returncode == 0
    assert site.has_snapshot()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "jump host 127.0.0.1: authentication failed"),
        ({"jumpKey": "gate-key", "hostKeyChecking": "yes"}, "no host key for [127.0.0.1]"),
    ],
)
def test_a_jump_host_that_fails_is_named_and_tried_once(site, keys, words):
    site.inventory("abc", jump=site.jump, **keys)
    done = site.run()
    assert (done.returncode, done.stderr.count(words)) == (1, 3)
    assert (len(site.inner.transports), site.node.transports) == (1, [])


def test_a_jump_host_with_a_changed_key_is_refused(site):
    other = paramiko.ECDSAKey.generate().get_base64()
    site.write("known", f"[127.0.0.1]:{site.inner.port} {HOST_KEY.get_name()} {other}\n")
    site.inventory(jump=site.jump, jumpKey="gate-key", knownHosts="known")
    done = site.run()
    assert (done.returncode, site.node.transports) == (1, [])
    assert "does not match" in done.stderr


def test_a_host_that_the_jump_host_cannot_reach(site):
    site.inventory(jump=site.jump, jumpKey="gate-key", port=2222)
    done = site.run()
    assert done.returncode == 1
    assert "reach node.invalid on port 2222" in done.stderr


@pytest.mark.parametrize(
    ("keys", "env", "code", "words"),
    [
        ({}, {}, 1, "--ask-sudo-password"),
        ({}, {"NODETUNE_SUDO_PASSWORD": "s3cret-not"}, 1, "sudo refused the password"),
        ({}, {"NODETUNE_SUDO_PASSWORD": "s3cret\nid"}, 2, "not one line"),
        ({"sudoPasswordEnv": "OURS"}, {}, 2, "OURS is not set"),
        ({"sudoPasswordEnv": "s3cret"}, {}, 2, "not the password itself"),
        ({"sudoPassword": "s3cret"}, {}, 2, "Did you mean `sudoPassword"),
        ({"sudoPasswordFile": "gone"}, {}, 2, "No such file"),
    ],
)
def test_a_missing_or_wrong_password_is_explained_and_not_shown(site, keys, env, code, words):
    site.inventory(**keys)
    done = site.run("plan -i hosts.yaml --format json", **env)
    assert (done.returncode, words in done.stderr) == (code, True)
    assert bool(site.node.transports) == (code == 1)


def test_the_password_is_asked_for_once_and_not_echoed(site):
    site.inventory("ab")
    assert "no terminal" in site.run("snapshot -i hosts.yaml -K").stderr
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen(
        [*NODETUNE, "snapshot", "-i", "hosts.yaml", "-K"],
        cwd=site.home,
        env=site.env,
        start_new_session=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
    ) as process:
        os.close(theirs)
        while b"password: " not in shown:
            shown += os.read(ours, 65536)
        os.write(ours, f"{PASSWORD}\n".encode())
        with contextlib.suppress(OSError):  # Linux ends a pty with EIO
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    assert (process.returncode, shown.count(b"password: ")) == (0, 1)
    assert site.has_snapshot("b")
    site.assert_no_secret(shown.decode())


def kubespray(site, more):
    site.write(
        "hosts.ini",
        "[kube_node]\na ansible_host=node.invalid\n[all:vars]\nansible_user=ops\n"
        "ansible_ssh_private_key_file=key\nnodetune_profile=minimal.yaml\n"
        f"ansible_become_password={PASSWORD!r}\n{more}\n",
    )


def test_kubesprays_bastion_and_password_also_under_pyinfra_at_its_loudest(site):
    kubespray(
        site,
        f"[bastion]\nbastion ansible_host=127.0.0.1 ansible_port={site.inner.port} "
        "ansible_user=gate ansible_ssh_private_key_file=gate-key",
    )
    assert site.run("snapshot -i hosts.ini").returncode == 0
    assert [each.name for each in site.home.glob("snapshots/*")] == ["a.json"]
    site.write("hosts.py", (ROOT / "inventory/hosts.py").read_text().replace(".yaml", ".ini"))
    pyinfra = [sys.executable, "-m", "pyinfra"]
    done = site.run(f"hosts.py {ROOT}/deploy.py --dry -vvv --debug", pyinfra)
    assert (done.returncode, "R reserved" in done.stderr) == (0, True)
    assert "*MASKED*" in site.run("hosts.py debug-inventory", pyinfra).stderr


@pytest.mark.skipif(not shutil.which("ssh"), reason="needs OpenSSH's client")
def test_ansibles_proxy_command(site):
    options = "-F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
    command = f"ssh {options} -o BatchMode=yes -i gate-key -W %h:%p ssh://{site.jump}"
    kubespray(site, f"""ansible_ssh_common_args='-o ProxyCommand="{command}"'""")
    assert site.run("snapshot -i hosts.ini", PATH=os.environ["PATH"]).returncode == 0
    assert site.has_snapshot()


def test_nodes_by_selector_are_recorded_and_then_planned_with_no_cluster(site):
    addresses = [
        {"type": "Hostname", "address": "x"},
        {"type": "InternalIP", "address": "127.0.0.1"},
    ]
    access = f"user: ops, key: key, port: {site.node.port}"
    group = f"{{selector: pool=batch, {access}, profile: minimal.yaml}}"
    inventory = f"version: 1\ndefaults: {{kubeconfig: kube}}\ngroups:\n  batch: {group}\n"
    site.write("hosts.yaml", inventory)
    with HTTPServer(("127.0.0.1", 0), Handler) as api:
        api.nodes = [
            {"metadata": {"name": name}, "status": {"addresses": addresses}} for name in "ba"
        ]
        api.requests, api.answers = [], {}
        site.write("kube", kubeconfig(api.server_port))
        threading.Thread(target=api.serve_forever, args=(0.01,), daemon=True).start()
        assert "not recorded" in site.run("plan --offline -i hosts.yaml").stderr
        assert site.run(NODETUNE_SUDO_PASSWORD=PASSWORD).returncode == 0
        api.shutdown()
    assert [each["labelSelector"] for each in api.requests] == ["pool=batch"]
    (site.home / "kube").unlink()
    done = site.run("plan --offline -i hosts.yaml --format json")
    assert [(each["name"], each["error"]) for each in json.loads(done.stdout)["hosts"]] == [
        ("a", None),
        ("b", None),
    ]
    site.write("hosts.yaml", inventory.replace("pool=batch", "pool=web"))
    done = site.run("plan --offline -i hosts.yaml")
    assert (done.returncode, "another selector" in done.stderr) == (2, True)
