"""A real API server for one test or benchmark, on ports of its own. No guest runs."""

import http.client
import os
import socket
import ssl

from tests.lab.harness import LAB_DIR, SCRIPTS, run


class ApiServer:
    """`variables` are for control-plane.sh."""

    def __init__(self, home, **variables):
        self.home = home
        with socket.create_server(("127.0.0.1", 0)) as api:
            self.port, etcd = api.getsockname()[1], _two_free_ports()
        ports = {"API_PORT": str(self.port), "ETCD_PORT": str(etcd)}
        self.environment = {**os.environ, "LAB_DIR": str(home), **ports, **variables}
        self.kubeconfig = home / "pki/admin.kubeconfig"

    def start(self):
        fetch = ["bash", "-c", '. "$1"; kubernetes "$K8S_VERSION"', "bash", SCRIPTS / "env.sh"]
        programs = run(fetch, env={**os.environ, "LAB_DIR": str(LAB_DIR)}).stdout.strip()
        (self.home / "bin").symlink_to(programs)
        run([SCRIPTS / "control-plane.sh"], env=self.environment)
        context = ssl.create_default_context(cafile=self.home / "pki/ca.crt")
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.load_cert_chain(self.home / "pki/admin.crt", self.home / "pki/admin.key")
        self.connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=context)

    def stop(self):
        script = '. "$1"; for name in kube-scheduler kube-apiserver etcd; do stop $name; done'
        run(["bash", "-c", script, "bash", SCRIPTS / "env.sh"], env=self.environment)

    def kubectl(self, *arguments, stdin=None):
        command = [self.home / "bin/kubectl", "--kubeconfig", self.kubeconfig, *arguments]
        return run(command, input=stdin).stdout


def _two_free_ports():
    while True:
        with socket.create_server(("127.0.0.1", 0)) as first, socket.socket() as second:
            port = first.getsockname()[1]
            try:
                second.bind(("127.0.0.1", port + 1))
            except (OSError, OverflowError):
                continue
            return port
