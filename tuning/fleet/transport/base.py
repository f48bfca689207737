"""What a command asks of a host, whichever way the request travels."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

from gevent.pool import Pool

from tuning.fleet.job import Goal, Job
from tuning.fleet.rules import Rules
from tuning.model.blkio import Calibration, DiskModel
from tuning.model.errors import HostError
from tuning.model.kube.activity import Activity, Sampling
from tuning.model.live import Live
from tuning.model.noise import Watch
from tuning.model.snapshot import Snapshot
from tuning.model.wire import Reply, Request

READ_TIMEOUT = 300
PARALLEL = 32
PARALLEL_WATCHES = 512  # they are connected already, and a watch is all waiting
IN_DOUBT = "The node finishes it, or goes back, by itself. Run `nodetune verify` to see which."


class UnreachableError(HostError):
    def __init__(self, cause: str, fix: str = "Check the host, and try again.") -> None:
        super().__init__(f"{cause}\n{fix}")
        self.cause = cause


@contextlib.contextmanager
def failing(job: Job) -> Iterator[None]:
    """Whatever goes wrong is the job's error."""
    try:
        yield
    except HostError as error:
        job.state.is_unreachable = isinstance(error, UnreachableError)
        job.host_failed(str(error))


class Transport(ABC):
    timeout = Rules.host_timeout
    reads_all = False  # a saved plan is of a whole snapshot, not of one profile's part

    @abstractmethod
    def address(self, job: Job) -> str:
        """What tells this host from another of its name, in the records."""

    @abstractmethod
    def reach(self, job: Job) -> object:
        """Raises UnreachableError."""

    @abstractmethod
    def _send(self, job: Job, request: Request, timeout: float) -> Reply:
        """Raises HostError, also for a reply that is one."""

    @abstractmethod
    def carry_out(self, job: Job) -> None:
        """The job records how it went."""

    @abstractmethod
    def system_uuid(self, job: Job) -> str: ...

    @abstractmethod
    def start_reboot(self, job: Job) -> None: ...

    @abstractmethod
    def hang_up(self, job: Job) -> None: ...

    @property
    def _read_timeout(self) -> float:
        return min(READ_TIMEOUT, self.timeout)

    def read(self, job: Job) -> None:
        """Read and plan. Whatever goes wrong is the job's error."""
        with failing(job):
            self.reach(job)
            reply = Reply() if job.is_switch else self._ask(job)
            job.found.topology = reply.topology
            if reply.snapshot:
                job.examine(reply.snapshot, reply.live)

    def look(self, job: Job) -> tuple[Snapshot, Live]:
        reply = self._ask(job)
        assert reply.snapshot and reply.live, "a probe's reply has both"
        return reply.snapshot, reply.live

    def watch(self, job: Job, seconds: float) -> None:
        """Watch a planned job's quiet CPUs. Whatever goes wrong is the job's error."""
        assert job.found.plan, "only a plan says which CPUs are quiet"
        request = Request("probe", watch=Watch(job.found.plan.desired.quiet_cpus, seconds))
        with failing(job):
            reply = self._send(job, request, seconds + self._read_timeout)
            assert reply.noise and reply.live, "a watch's reply has both"
            job.record_noise(reply.noise, reply.live)

    def sample(self, job: Job, asked: Sampling) -> Activity:
        """Raises HostError."""
        reply = self._send(
            job, Request("probe", sampling=asked), asked.seconds + self._read_timeout
        )
        assert reply.activity, "a sampling's reply has it"
        return reply.activity

    def calibrate(self, job: Job, asked: Calibration, seconds: float) -> DiskModel:
        """Raises HostError."""
        request = Request("calibrate", calibration=asked)
        reply = self._send(job, request, seconds + self._read_timeout)
        assert reply.disk_model, "a calibration's reply has it"
        return reply.disk_model

    def _ask(self, job: Job) -> Reply:
        intent = job.profile.intent if job.profile else None
        request = Request("topology" if job.goal is Goal.TOPOLOGY else "probe", intent=intent)
        if intent and (self.reads_all or job.goal is Goal.SNAPSHOT):
            request = Request("probe", kernel=intent.kernel)
        return self._send(job, request, self._read_timeout)


class FleetTransport(Transport):
    """Every host is read and planned before any is changed."""

    _jobs: Sequence[Job]

    @abstractmethod
    def close(self) -> None: ...

    def examine(self, on_done: Callable[[], None]) -> None:
        self.for_each(self._jobs, self.read, on_done)

    def watch_all(self, jobs: Sequence[Job], seconds: float, on_done: Callable[[], None]) -> None:
        for _ in Pool(PARALLEL_WATCHES).imap_unordered(lambda job: self.watch(job, seconds), jobs):
            on_done()

    @staticmethod
    def for_each(
        jobs: Sequence[Job], step: Callable[[Job], None], on_done: Callable[[], None] = lambda: None
    ) -> None:
        for _ in Pool(PARALLEL).imap_unordered(step, jobs):
            on_done()
