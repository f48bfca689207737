"""A job's snapshot or files, written to a folder on the controller."""

from pathlib import Path

from tuning.fleet.job import Job
from tuning.fleet.offline.left_out import WRITTEN
from tuning.fleet.packaging.program import node_program
from tuning.host.drivers import file_drivers
from tuning.host.machine import Machine
from tuning.model import codec, layout
from tuning.model.setting import Kind, Target


def write_snapshot(job: Job, folder: Path) -> str:
    name = f"{job.name}.json"
    folder.mkdir(parents=True, exist_ok=True)
    Machine(folder).write(name, codec.to_json(job.found.snapshot))
    return str(folder / name)


def write_files(job: Job, folder: Path) -> list[str]:
    """As on a node: our files from an earlier render go, and other people's stay."""
    desired, snapshot = job.planned
    folder.mkdir(parents=True, exist_ok=True)
    machine = Machine(folder)
    drivers = file_drivers(machine, [node_program()])
    settings = [each for each in desired.settings if each.target.kind in WRITTEN]
    drop_ins = machine.glob(f"{layout.UNIT_DIR}/*.d/{layout.UNIT_DROP_IN}")
    kubelets = f"{snapshot.kubelet.config_dir}/{layout.KUBELET_DROP_IN}"
    earlier = layout.IRQBALANCE_BANS, *drop_ins, kubelets
    for path in filter(layout.is_ours, earlier):
        drivers[Kind.FILE].write(Target(Kind.FILE, path), None)
    for setting in settings:
        drivers[setting.target.kind].write(setting.target, setting.value)
    return [setting.target.name for setting in settings]
