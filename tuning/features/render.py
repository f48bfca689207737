"""The text of the files that nodetune writes. A name or a path from the node is checked here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tuning.model.layout import AGENT_UNIT, BOOT_UNIT, safe_name, safe_path
from tuning.model.setting import Setting


def _cgroup(
    section: str, lists: Iterable[tuple[str, str]], weights: Iterable[tuple[str, int]], **_: object
) -> Iterator[str]:
    yield f"[{section}]"
    for name, ids in lists:
        yield f"{name}=\n{name}={ids}"  # lines add up across drop-ins, so each starts by clearing
    for disk, weight in weights:
        yield f"IODeviceWeight=/dev/{safe_name(disk)} {weight}"


def _irqbalance_unit(file: str, **_: object) -> Iterator[str]:
    yield f"[Service]\nEnvironmentFile=-{safe_path(file)}"


def _irqbalance_bans(cpus: str, mask: str, **_: object) -> Iterator[str]:
    yield f"""\
IRQBALANCE_BANNED_CPULIST={cpus}
# The mask wins where both are set, and is all that irqbalance before 1.8 reads.
IRQBALANCE_BANNED_CPUS={mask}"""


def _kubelet_resources(folder: str, marker: str, **_: object) -> Iterator[str]:
    yield f"""\
# Kubelet zeroes the Node's extended resources if it finds this folder empty as it registers.
[Service]
ExecStartPre=-/bin/mkdir -p -m 750 {safe_path(folder)} {safe_path(marker)}"""


def _kubelet_unit(config_dir: str, copy: str, **_: object) -> Iterator[str]:
    yield f"""\
# Kubelet reads its drop-ins once. The copy tells `nodetune verify` what it read.
[Service]
ExecStartPre=-/bin/rm -rf {safe_path(copy)}
ExecStartPre=-/bin/cp -rpL {safe_path(config_dir)} {safe_path(copy)}"""


def _kubelet(
    api_version: str, kind: str, settings: Iterable[Setting], **_: object
) -> Iterator[str]:
    yield f"apiVersion: {api_version}\nkind: {kind}"
    yield from (f"{each.target.attribute}: {each.value}" for each in settings)


def _agent_unit(
    python: str,
    program: str,
    boot_unit: str,
    writable: Iterable[str],
    offers_batch: bool,
    steers_packets: bool = False,
    **_: object,
) -> Iterator[str]:
    command = f"{safe_path(python)} -I {program}"
    yield f"""\
[Unit]
Description=nodetune agent: places pods and holds this node's tuning
After={boot_unit}
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={command} agent"""
    if offers_batch:
        yield f"ExecStopPost=-{command} withhold"
    yield """\
SyslogIdentifier=nodetune-agent
Restart=always
RestartSec=1
WatchdogSec=300
OOMScoreAdjust=-900
ProtectSystem=strict"""
    yield from (f"ReadWritePaths=-{safe_path(folder)}" for folder in writable)
    yield """\
ProtectHome=read-only
PrivateTmp=yes
NoNewPrivileges=yes
CapabilityBoundingSet=CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER CAP_SYS_NICE CAP_SYS_PTRACE"""
    if steers_packets:
        yield "CapabilityBoundingSet=CAP_NET_ADMIN"
    yield """\
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
LockPersonality=yes
SystemCallArchitectures=native

[Install]
WantedBy=multi-user.target"""


def _boot_unit(
    python: str,
    program: str,
    kubelet_unit: str,
    installer_units: Iterable[str] = ("nodeadm-config.service",),
    **_: object,
) -> Iterator[str]:
    yield f"""\
[Unit]
Description=nodetune: fits the tuning to this machine before kubelet starts
After=local-fs.target {" ".join(installer_units)}
Before={safe_name(kubelet_unit)}

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart={safe_path(python)} -I {program} boot
SyslogIdentifier=nodetune-boot
TimeoutStartSec=300

[Install]
WantedBy=multi-user.target"""


_TEMPLATES: dict[str, Callable[..., Iterator[str]]] = {
    "cgroup.conf": _cgroup,
    "irqbalance.conf": _irqbalance_unit,
    "irqbalance.env": _irqbalance_bans,
    "kubelet-resources.conf": _kubelet_resources,
    "kubelet-unit.conf": _kubelet_unit,
    "kubelet.conf": _kubelet,
    AGENT_UNIT: _agent_unit,
    BOOT_UNIT: _boot_unit,
}


def render(template: str, **values: Any) -> str:
    """With no template library: a node would take longer to compile one than to be tuned."""
    notice = "# Written by nodetune. Change the profile, not this file."
    return "".join(f"{lines}\n" for lines in (notice, *_TEMPLATES[template](**values)))
