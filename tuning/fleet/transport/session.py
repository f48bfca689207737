"""Reaching hosts through pyinfra's API. gevent must have patched the process already."""

import logging
from collections.abc import Sequence

from pyinfra.api import Config, Inventory, State
from pyinfra.context import ctx_state

from tuning.fleet.inventory.hosts import Host
from tuning.fleet.job import Job
from tuning.fleet.transport.base import PARALLEL, FleetTransport
from tuning.fleet.transport.link import Link, hang_up
from tuning.fleet.transport.pyinfra_internals import start_executing
from tuning.fleet.transport.ssh import host_data, prepare_known_hosts

CONNECT_TIMEOUT = 20


class Session(Link, FleetTransport):
    def __init__(self, jobs: Sequence[tuple[Host, Job]]) -> None:
        for library in ("pyinfra", "paramiko"):  # failures are reported through the jobs
            logging.getLogger(library).setLevel(logging.CRITICAL + 1)
        hosts, self._jobs = [host for host, _ in jobs], [job for _, job in jobs]
        if any(host.address for host in hosts):
            prepare_known_hosts()
        names = [(host.name, host_data(host)) if host.address else ("@local", {}) for host in hosts]
        config = Config(CONNECT_TIMEOUT=CONNECT_TIMEOUT, PARALLEL=min(PARALLEL, len(jobs)))
        state = State(Inventory((names, {})), config)
        start_executing(state)  # so that a rollout decides the order
        ctx_state.set(state)
        known = (state.inventory.get_host(name) for name, _ in names)
        super().__init__({job.name: host for job, host in zip(self._jobs, known)})

    def close(self) -> None:
        for host in self.hosts.values():
            hang_up(host)
        ctx_state.reset()
