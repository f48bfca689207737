"""The ways in which kubelet gets onto a node, and where each puts its files."""

from __future__ import annotations

from typing import NamedTuple

from tuning.model import layout

OLDEST_WITH_DROP_INS = 30
TRIED = "kubeadm"  # on a real node


class Installer(NamedTuple):
    name: str
    main_file: str = ""  # kubelet's --config, by which it is told
    flag_variable: str = ""  # through which its unit takes more flags
    config_dir: str = layout.CONFIG_DIR  # given to a kubelet that has none
    units: tuple[str, ...] = ()  # of a program that builds kubelet's flags itself
    after: str = ""  # a unit that writes kubelet's files at boot
    oldest_minor: int = OLDEST_WITH_DROP_INS
    own_way: str = ""  # where its makers take kubelet's settings, if nodetune cannot give them


UNKNOWN_PROGRAM = Installer("another program", own_way="that program's configuration")
INSTALLERS = (
    Installer("kubeadm", "/var/lib/kubelet/config.yaml", "KUBELET_EXTRA_ARGS"),
    Installer("kubespray", "/etc/kubernetes/kubelet-config.yaml", "KUBELET_ARGS"),
    Installer(
        "EKS",
        "/etc/kubernetes/kubelet/config.json",
        "NODEADM_KUBELET_ARGS",
        layout.EKS_CONFIG_DIR,
        after="nodeadm-config.service",
    ),
    Installer("GKE", "/home/kubernetes/kubelet-config.yaml"),
    Installer("k3s", units=("k3s", "k3s-agent", "k3s-node"), oldest_minor=32),
    Installer("rke2", units=("rke2-server", "rke2-agent"), oldest_minor=32),
    Installer("k0s", units=("k0sworker",), own_way="a worker profile, or --kubelet-extra-args"),
    Installer(
        "MicroK8s",
        units=("snap.microk8s.daemon-kubelite",),
        own_way="/var/snap/microk8s/current/args/kubelet",
    ),
    Installer(
        "the k8s snap", units=("snap.k8s.kubelet",), own_way="/var/snap/k8s/common/args/kubelet"
    ),
    UNKNOWN_PROGRAM,
)
OWN_WAYS = {each.name: each.own_way for each in INSTALLERS if each.own_way}
UNKNOWN_INSTALLER = Installer("an unknown installer")
KUBELET_UNITS = ("kubelet", *(unit for each in INSTALLERS for unit in each.units))
OLDEST_SUPPORTED = {
    each.name: each.oldest_minor for each in INSTALLERS if each.oldest_minor > OLDEST_WITH_DROP_INS
}


def installer_of(unit: str, main_file: str | None = None) -> Installer:
    by_unit = (e for e in INSTALLERS if e.units and unit.startswith((e.name, *e.units)))
    by_file = (each for each in INSTALLERS if main_file and each.main_file == main_file)
    return next(by_unit, None) or next(by_file, UNKNOWN_INSTALLER)
