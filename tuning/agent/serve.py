"""Answering one request from the controller."""

from tuning.engine.probe import probe
from tuning.host import store, systemd
from tuning.host.kubelet.discovery import discover
from tuning.host.machine import Machine, describe
from tuning.host.processes import user_processes
from tuning.host.sysfs import read_topology
from tuning.model.errors import HostError, InputError
from tuning.model.kube.kubelet_config import pod_scheme
from tuning.model.wire import Reply, Request

LOCK_PATIENCE = 60  # the agent may be in the middle of a repair


def answer(machine: Machine, request: Request, program: bytes) -> Reply:
    try:
        if request.action == "topology":
            return Reply(topology=read_topology(machine))
        systemd.require_systemd(machine)
        if request.action in ("pause", "resume"):
            from tuning.agent import local

            with store.locked(machine, LOCK_PATIENCE):  # a round under way ends first
                return Reply(outcome=local.set_paused(machine, request.action == "pause"))
        if request.action == "calibrate" and request.calibration:
            from tuning.features.blkio.calibration import calibrate

            return Reply(disk_model=calibrate(machine, request.calibration))
        if request.watch:
            from tuning.features.noise.watch import watch

            noise = watch(machine, request.watch)
            return Reply(noise=noise, live=probe(machine)[1])
        if request.sampling:
            from tuning.features.pressure.sampling import sample

            kubelet = discover(machine, store.load_ledger(machine), user_processes(machine)).kubelet
            return Reply(activity=sample(machine, pod_scheme(kubelet), request.sampling))
        if request.order is None:
            snapshot, live = probe(machine, kernel=request.kernel, intent=request.intent)
            return Reply(snapshot=snapshot, live=live)
        from tuning.engine.converge import Terms, converge

        intent, terms = (
            request.order.desired.intent,
            Terms(request.order.allow_drain, request.order),
        )
        with store.locked(machine, LOCK_PATIENCE):
            return Reply(outcome=converge(machine, program, intent, terms))
    except (HostError, OSError) as error:
        return Reply(error=describe(error))
    except InputError as error:
        return Reply(error=str(error))
