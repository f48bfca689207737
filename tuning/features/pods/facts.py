"""The effect of the pools on which pods start."""

from dataclasses import replace

from tuning.features.contract import Probe
from tuning.features.pods.placements import group_values
from tuning.model.kube.kubelet_config import pod_scheme


def read(probe: Probe) -> None:
    live = probe.live
    found = group_values(pod_scheme(probe.snapshot.kubelet), live.cgroups, live.checkpoint)
    probe.live = replace(live, values={**live.values, **found})
