"""From a pod's claims to their volumes. A node may read these one by one, and list none."""

from __future__ import annotations

from dataclasses import replace
from urllib.parse import quote

from tuning.host.kube.api import KubeApi
from tuning.model.errors import HostError
from tuning.model.kube.pod import Pod, Volume


def with_claims_bound(api: KubeApi, pod: Pod, earlier: Pod | None = None) -> Pod:
    """A claim in use keeps its volume, so what `earlier` knows is not asked again."""
    if not any(each.is_unbound for each in pod.volumes):
        return pod
    known = {each.name: each for each in earlier.volumes} if earlier else {}
    volumes = (known.get(each.name, each) for each in pod.volumes)
    return replace(
        pod,
        volumes=tuple(_bound(api, pod, each) if each.is_unbound else each for each in volumes),
    )


def _bound(api: KubeApi, pod: Pod, volume: Volume) -> Volume:
    claims = f"namespaces/{quote(pod.namespace)}/persistentvolumeclaims"
    try:
        name = api.request("GET", f"{claims}/{quote(volume.claim, safe='')}")["spec"]["volumeName"]
        spec = api.request("GET", f"persistentvolumes/{quote(name, safe='')}")["spec"]
    except (HostError, KeyError):  # the grant follows a pod's binding by a moment
        return volume
    return replace(volume, folder=name, host_path=spec.get("hostPath", {}).get("path", ""))
