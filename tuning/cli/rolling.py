"""From planned jobs to an exit code: show, confirm, roll out, report."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from tuning.cli import documents, streams
from tuning.cli.documents import INTERRUPTED, change_code, exit_code
from tuning.cli.output import Output
from tuning.cli.rollout_options import Choices
from tuning.fleet.inventory.hosts import Host
from tuning.fleet.job import Goal, Job
from tuning.fleet.rollout import runs
from tuning.fleet.rollout.drain import NodeHandle
from tuning.fleet.rollout.engine import Rollout
from tuning.fleet.rollout.records import Records
from tuning.fleet.rules import Rules, Share
from tuning.fleet.transport.base import FleetTransport
from tuning.fleet.transport.link import address_of
from tuning.fleet.transport.ssh import host_data
from tuning.fleet.views import fleet_plan as plan_text
from tuning.fleet.views import plan as display
from tuning.fleet.views import rollout as rollout_display
from tuning.model.quantity import counted
from tuning.model.wire import Result

_EVERY_HOST = Share(100, is_percent=True)


class Rolling:
    def __init__(
        self, hosts: Sequence[Host], session: FleetTransport, choices: Choices, output: Output
    ) -> None:
        self._session, self._choices, self._output = session, choices, output
        self._clusters = {
            host.name: (choices.kubeconfig or host.kubeconfig, choices.context or host.context)
            for host in ([] if choices.no_cluster else hosts)
        }
        self._records, self._is_interrupted = Records(), False
        self._missing: list[str] = []

    def _unchecked_among(self, hosts: Sequence[Host]) -> list[str]:
        addresses = {host.name: address_of(host.name, host_data(host)) for host in hosts}
        return list(self._records.marks(addresses))

    def leave_out(self, by_choice: Sequence[Host], by_plan: Sequence[Host]) -> None:
        """A saved plan drops the hosts that failed, so it is no choice to go on without them."""
        self._output.tell(rollout_display.left_out_lines(self._unchecked_among(by_choice)))
        self._missing = self._unchecked_among(by_plan)

    def carry_out(self, goal: Goal, jobs: list[Job], undo_on_failure: bool) -> int:
        output, choices = self._output, self._choices
        plans = plan_text.fleet_lines(jobs, choices.with_diff, None, choices.verbose)
        (output.tell if output.is_json and not choices.yes else output.show)(plans)
        nodes = self._locate(jobs)
        for job in jobs:
            if job.state.is_unreachable and choices.rules.skip_unreachable:
                job.state.result = Result.SKIPPED
        run_id = stopped = None
        if any(job.state.result is Result.FAILED for job in jobs):
            self._report_refusal(jobs)
        else:
            run_id, stopped = self._roll(goal, jobs, nodes, undo_on_failure)
        entries = [documents.apply_entry(job) for job in jobs]
        output.document(run=run_id, stopped=stopped, hosts=entries)
        return INTERRUPTED if self._is_interrupted else exit_code(map(change_code, jobs))

    def _locate(self, jobs: list[Job]) -> dict[str, NodeHandle]:
        clusters: dict[tuple[str | None, str | None], list[Job]] = {}
        for job in jobs:
            if any(self._clusters.get(job.name, ())):
                clusters.setdefault(self._clusters[job.name], []).append(job)
        if not clusters:
            return {}
        from tuning.fleet.rollout.locating import locate

        return locate(clusters, self._session)

    def _report_refusal(self, jobs: list[Job]) -> None:
        could_skip = len(jobs) > 1 and not self._choices.rules.skip_unreachable
        is_apt = could_skip and any(job.state.is_unreachable for job in jobs)
        self._output.tell(plan_text.error_texts(jobs))
        advice = " `--skip-unreachable` goes on past dead hosts." if is_apt else ""
        self._output.tell([f"Nothing was changed.{advice}"])

    def _roll(
        self, goal: Goal, jobs: list[Job], nodes: dict[str, NodeHandle], undo_on_failure: bool
    ) -> tuple[str | None, str | None]:
        """The run's id, if it touched a host, and why it stopped, if it did."""
        planned = [job for job in jobs if job.found.plan]
        plans = {(job.name, self._session.address(job)): job.transition for job in planned}
        run = self._records.resumed_or_new(goal, plans)
        rollout = self._rollout(jobs, nodes, self._choices.rules, run, self._missing)
        if not rollout.blockers:
            self._output.tell(rollout_display.outline_lines(rollout))
            if not self._confirmed(len(rollout.updates)):
                return None, None
        for job in jobs:
            job.record_refusal()
        if rollout.blockers:
            rollout.go()  # stopped, so each host only learns why
            self._report(jobs)
            self._output.tell(rollout_display.blocker_lines(rollout.blockers))
            return None, rollout.stop.reason
        if rollout.updates:
            streams.begin_changes()
            self._tell(f"Resuming run {run.id}" if run.hosts else f"Run {run.id}")
            self._go(rollout, run, "Changing", is_whole=not any(job.state.error for job in jobs))
        stopped, changed = rollout.stop.reason, run.changed
        if stopped and undo_on_failure and not self._is_interrupted and changed:
            self._undo(run, jobs, rollout.control_plane.down)
            self._report(jobs, f"Stopped, because {stopped}, and rolled back what it could.")
        elif stopped:
            self._report(jobs, f"Stopped, because {stopped}. The same command resumes.")
        else:
            self._report(jobs)
        results = {job.state.result for job in jobs if job.name in changed}
        if rollout.updates and goal is Goal.APPLY and results - {Result.ROLLED_BACK}:
            command = f"nodetune rollback --run {run.id}"
            self._output.show([f"To undo the run, with the same target: {command}"])
        return run.id if rollout.updates and run.hosts else None, stopped

    def _rollout(
        self,
        jobs: list[Job],
        nodes: dict[str, NodeHandle],
        rules: Rules,
        run: runs.Run,
        missing: Sequence[str] = (),
    ) -> Rollout:
        return Rollout(jobs, nodes, self._session, rules, run, self._tell, missing, self._records)

    def _go(self, rollout: Rollout, run: runs.Run, verb: str, is_whole: bool) -> None:
        names = list(rollout.updates)
        run.lock()
        try:
            with (
                contextlib.suppress(KeyboardInterrupt),  # a second one; what is known is still told
                rollout.stop.on_interrupt(self._tell),
                self._output.progress(verb, len(names), "" if names[1:] else names[0]) as advance,
            ):
                rollout.on_done = advance
                rollout.go()
        finally:
            self._is_interrupted = rollout.stop.is_interrupted
            run.release(is_whole and rollout.is_finished)

    def _undo(self, run: runs.Run, jobs: list[Job], down: set[str]) -> None:
        """As `rollback --run` would, but all at once, and whatever fails."""
        self._tell(f"Rolling back run {run.id}")
        changed = run.changed
        done = {job.name: job for job in jobs if job.name in changed}
        undoing = [
            Job(
                name,
                Goal.ROLLBACK,
                allow_drain=job.allow_drain,
                may_sudo=job.may_sudo,
                allow_reboot=job.allow_reboot,
                undoes=run.hosts[name].transition,
                through_cluster=job.through_cluster,
            )
            for name, job in done.items()
        ]
        self._session.for_each(undoing, self._session.read)
        rules = replace(
            self._choices.rules, canary=0, wave=_EVERY_HOST, max_failures=_EVERY_HOST, soak=0
        )
        record = self._records.new_run(Goal.ROLLBACK)
        rollout = self._rollout(undoing, self._locate(undoing), rules, record)
        rollout.control_plane.down |= down - {job.name for job in undoing if job.found.live}
        if rollout.updates:
            self._go(rollout, record, "Rolling back", is_whole=True)
        for undo in undoing:
            undo.record_refusal()
            done[undo.name].record_rollback(undo)

    def _confirmed(self, count: int) -> bool:
        if self._choices.yes or not count:
            return True
        agreed = streams.agrees(f"Change {counted(count, 'host')}?")
        self._output.tell([] if agreed else ["Nothing was changed."])
        return agreed

    def _report(self, jobs: list[Job], ending: str = "") -> None:
        output = self._output
        if len(jobs) == 1:
            (output.tell if jobs[0].state.error else output.show)(display.outcome_lines(jobs[0]))
            return
        output.show(rollout_display.detail_lines([job for job in jobs if not job.state.error]))
        output.tell(rollout_display.detail_lines([job for job in jobs if job.state.error]))
        output.show(["", *rollout_display.summary_lines(jobs)])
        output.tell([ending] if ending else [])

    def _tell(self, news: str) -> None:
        with contextlib.suppress(OSError):  # Ctrl-C also ends a `tee`, and hosts are under way
            self._output.tell([news])
