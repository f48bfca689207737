"""fio in real pods, on two logical volumes of the lab's data disk."""

import json

from tests.lab.harness import BURSTABLE, GUARANTEED, eventually

DISK = "/dev/disk/by-id/virtio-data"
DISK_IOPS = 200
RECLAIMED = {"annotations": {"nodetune.io/class": "reclaimed"}}
# Each class in two of Kubernetes' QoS classes. `db` also runs `claimed`, on its PVC.
PODS = {
    "web": (BURSTABLE, {}),
    "db": ({}, {}),
    "job": ({}, RECLAIMED),
    "big-job": ({"limits": {**GUARANTEED["limits"], "cpu": "2", "memory": "512Mi"}}, RECLAIMED),
}
_MAKE_VOLUMES = f"""set -e
    cp /etc/fstab /root/fstab; vgcreate -q data {DISK}
    for name in scratch claim; do
        lvcreate -qy -n $name -L 320M data; mkfs.ext4 -q -E lazy_itable_init=0 /dev/data/$name
        echo "/dev/data/$name /mnt/$name ext4 noatime 0 0" >> /etc/fstab
        mkdir -p /mnt/$name; mount /mnt/$name; dd if=/dev/zero of=/mnt/$name/file bs=1M count=128
    done; sync"""
_DROP_VOLUMES = f"""umount /mnt/scratch /mnt/claim; mv /root/fstab /etc/fstab
    vgremove -qy data; pvremove -q {DISK}"""
_FIO = (
    "/usr/bin/fio --name={name} --filename=/{volume}/file --readonly --direct=1 --rw=randread "
    "--bs=4k --ioengine=libaio --iodepth=16 --thread --time_based --runtime=1d >/dev/null"
)
# By the processes' own counters, over one common window.
_MEASURE = """pid() {{ pgrep -f "^/usr/bin/fio --name=$1 "; }}
    pkill -STOP -x fio; for name in {names}; do pids="$pids $(pid $name)"; done; kill -CONT $pids
    look() {{ echo $(cut -d' ' -f1 /proc/uptime; for each in $pids; do
        grep ^read_bytes /proc/$each/io | cut -d' ' -f2; done); }}
    sleep {settle}; look; sleep {seconds}; look; pkill -STOP -x fio"""


class DiskLoad:
    def __init__(self, lab):
        self.lab = lab

    def __enter__(self):
        lab = self.lab
        lab.ssh(_MAKE_VOLUMES)
        self.throttle(DISK_IOPS)
        self._bind_claim()
        for name, (resources, metadata) in PODS.items():
            lab.create(self._manifest(name, resources, metadata))
        lab.wait_ready(*PODS)
        self.wait_for_fio()
        return self

    def __exit__(self, *_):
        lab = self.lab
        self.throttle(0)
        lab.delete_pods()
        for kind in ("pvc", "pv"):  # no controller manager is there to release them
            lab.kubectl("delete", kind, "data", "--wait=false")
            lab.kubectl("patch", kind, "data", "-p", '{"metadata": {"finalizers": null}}')
        lab.ssh(_DROP_VOLUMES)

    def throttle(self, iops):
        self.lab.script("monitor.sh", "1", "block_set_io_throttle", "data", 0, 0, 0, iops, 0, 0)

    def calibrate(self):
        self.throttle(DISK_IOPS)
        return self.lab.ask("calibrate", "/mnt/scratch", "-y", "--size=32Mi", "--seconds=4")

    def wait_for_fio(self):
        started = "for p in $(pgrep -x fio); do ls /proc/$p/task | sed -n 3p; done | wc -l"
        eventually(lambda: self.lab.ssh(f"test $({started}) = {len(PODS) + 1}"), 300)
        self.lab.ssh("pkill -STOP -x fio")

    def iops(self, *names, settle=3, seconds=8):
        """With only these at work."""
        script = _MEASURE.format(names=" ".join(names), settle=settle, seconds=seconds)
        first, last = (map(float, line.split()) for line in self.lab.ssh(script).splitlines())
        elapsed, *read = (b - a for a, b in zip(first, last, strict=True))
        rates = [round(each / 4096 / elapsed) for each in read]
        print(dict(zip(names, rates, strict=True)))
        return rates

    def _bind_claim(self):
        size, modes = {"storage": "256Mi"}, ["ReadWriteOnce"]
        here = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["node1"]}
        specs = {
            "PersistentVolume": {
                "capacity": size,
                "local": {"path": "/mnt/claim"},
                "claimRef": {"namespace": "default", "name": "data"},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
            },
            "PersistentVolumeClaim": {"resources": {"requests": size}, "volumeName": "data"},
        }
        metadata = {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        for kind, spec in specs.items():
            manifest = {"apiVersion": "v1", "kind": kind, "metadata": metadata}
            self.lab.create({**manifest, "spec": {**spec, "accessModes": modes}})
            has_size = {"capacity": size} if kind.endswith("Claim") else {}  # or kubelet panics
            bound = json.dumps({"status": {"phase": "Bound", **has_size}})
            self.lab.kubectl("patch", kind, "data", "--subresource=status", "-p", bound)
        uid = self.lab.get("pvc", "data")["metadata"]["uid"]
        self.lab.kubectl(
            "patch", "pv", "data", "-p", json.dumps({"spec": {"claimRef": {"uid": uid}}})
        )

    def _manifest(self, name, resources, metadata):
        """The image is bare, so fio and its libraries are the guest's."""
        folders = {"usr": "/usr", "lib": "/lib", "lib64": "/lib64", "scratch": "/mnt/scratch"}
        volumes = [{"name": key, "hostPath": {"path": path}} for key, path in folders.items()]
        commands = [_FIO.format(name=name, volume="scratch")]
        if name == "db":
            volumes += [
                {"name": "claim", "persistentVolumeClaim": {"claimName": "data"}},
                {"name": "empty", "emptyDir": {}},
                {"name": "memory", "emptyDir": {"medium": "Memory"}},
            ]
            commands.append(_FIO.format(name="claimed", volume="claim"))
        manifest = self.lab.pod_manifest(name, resources, metadata)
        manifest["spec"]["volumes"] = volumes
        manifest["spec"]["containers"][0].update(
            command=["sh", "-c", " & ".join([*commands, "wait"])],
            volumeMounts=[{"name": e["name"], "mountPath": f"/{e['name']}"} for e in volumes],
        )
        return manifest
