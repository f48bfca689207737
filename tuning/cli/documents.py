"""The JSON that commands print, and their exit codes. Both are a contract."""

from collections.abc import Iterable, Mapping
from typing import Any

from tuning.features.noise.report import NoiseReport, Tally
from tuning.features.pods.capacity import pool_loads
from tuning.features.pods.changes import uses_nri
from tuning.fleet.job import Job
from tuning.fleet.offline.risks import drain_risks
from tuning.model.idset import IdSet, format_list
from tuning.model.noise import Source
from tuning.model.setting import Change, Check
from tuning.model.wire import Result

DONE, FAILED, BAD_INPUT, WORK_REMAINS, INTERRUPTED = 0, 1, 2, 3, 130
CLOSED_PIPE = 141  # as a shell reports SIGPIPE


def exit_code(codes: Iterable[int]) -> int:
    present = set(codes)
    return next((code for code in (BAD_INPUT, FAILED, WORK_REMAINS) if code in present), DONE)


def error_code(job: Job) -> int:
    return DONE if job.state.error is None else BAD_INPUT if job.state.input_is_bad else FAILED


def change_code(job: Job) -> int:
    if job.state.result in (Result.PENDING, Result.SKIPPED) and not job.state.is_unreachable:
        return WORK_REMAINS
    return error_code(job)


def host_entry(job: Job) -> dict[str, Any]:
    return {"name": job.name, "error": job.state.error}


def topology_entry(job: Job) -> dict[str, Any]:
    topology = job.found.topology
    if topology is None:
        return host_entry(job)
    return {
        **host_entry(job),
        "online": format_list(topology.online),
        "cores": [format_list(cpus) for cpus in topology.cores],
        "l3": [format_list(cpus) for cpus in topology.l3],
        "sockets": [format_list(cpus) for cpus in topology.sockets],
        "nodes": {str(node.id): format_list(node.cpus) for node in topology.reported_nodes},
        "memory_bytes": {str(node.id): node.memory_bytes for node in topology.reported_nodes},
        "devices": [
            {
                "kind": each.kind or None,
                "address": each.address or None,
                "node": None if each.node < 0 else each.node,
                "names": list(each.names),
                "driver": each.driver or None,
                "parent": each.parent or None,
            }
            for each in topology.all_devices
        ],
    }


def _change(change: Change) -> dict[str, Any]:
    return {
        "target": str(change.target),
        "before": change.before,
        "after": change.after,
        "impact": change.impact.value,
        "reason": change.reason,
    }


def _check(check: Check) -> dict[str, Any]:
    return {
        "target": check.target,
        "status": check.status.value,
        "wanted": check.wanted,
        "found": check.found,
        "advice": check.advice,
    }


def lists(sets: Mapping[str, IdSet]) -> dict[str, str]:
    return {name: format_list(ids) for name, ids in sets.items()}


def plan_entry(job: Job) -> dict[str, Any]:
    allocation = job.found.plan.desired.allocation if job.found.plan else None
    loads = pool_loads(*job.planned, job.found.live) if job.found.plan else []
    return {
        **host_entry(job),
        "warnings": job.found.warnings,
        "cpus": lists(allocation.cpus) if allocation else {},
        "mems": lists(allocation.mems) if allocation else {},
        "reasons": allocation.reasons if allocation else {},
        "pools": {
            load.name: {
                "cpus": load.cpus,
                "pods": load.pods,
                "requested_millis": load.requested_millis,
                "schedulable_millis": load.schedulable_millis,
            }
            for load in loads
        },
        "nri": uses_nri(*job.planned) if job.found.plan else None,
        "changes": [_change(each) for each in job.found.changes],
        "may_drain": drain_risks(job),
    }


def verify_entry(job: Job) -> dict[str, Any]:
    return {
        **host_entry(job),
        "checks": [_check(each) for each in job.found.checks],
        "warnings": job.found.warnings,
        "pods": job.pods,
        "noise": _noise(job.found.noise) if job.found.noise else None,
    }


def _noise(report: NoiseReport) -> dict[str, Any]:
    cpus = report.noise.cpus
    return {
        "cpus": format_list(cpus),
        "seconds": round(report.noise.seconds, 3),
        "total": _tally(report.tally(cpus)),
        "by_cpu": {cpu: _tally(report.tally(frozenset({cpu}))) for cpu in sorted(cpus)},
        "tasks": [
            {
                "name": each.task.name,
                "pid": each.task.pid,
                "role": each.role.value,
                "pod": each.pod or None,
                "nanos": each.nanos,
                "by_cpu": each.task.nanos,
                "estimated": each.task.is_estimate,
            }
            for each in report.runners
        ],
        "interrupts": [_source(each) for each in report.interrupts],
        "softirqs": [_source(each) for each in report.softirqs],
    }


def _tally(tally: Tally) -> dict[str, Any]:
    return {
        "ticks": tally.ticks,
        "interrupts": tally.interrupts,
        "softirqs": tally.softirqs,
        **{f"{role.value}_nanos": nanos for role, nanos in tally.nanos.items()},
        "unattributed_nanos": tally.unattributed_nanos,
    }


def _source(source: Source) -> dict[str, Any]:
    return {"id": source.key, "name": source.name, "count": source.total, "by_cpu": source.counts}


def apply_entry(job: Job) -> dict[str, Any]:
    return {
        **host_entry(job),
        "result": job.state.result.value,
        "unreachable": job.state.is_unreachable,
        "wave": job.state.wave,
        "node": job.found.node,
        "drained": job.state.drained,
        "rebooted": job.state.rebooted,
        "warnings": job.found.warnings,
        "changes": [_change(each) for each in job.found.changes],
        "checks": [_check(each) for each in job.found.checks],
    }
