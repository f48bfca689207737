"""Starting workload.py's loads in real pods, and reading those pods' counters."""

from pathlib import Path

SOURCE = (Path(__file__).parent / "workload.py").read_text()


class Loads:
    """Moving a process into a container's cgroup is far quicker than starting a container."""

    def __init__(self, lab):
        self.lab = lab
        lab.ssh("cat > /root/workload.py", SOURCE)
        self.pids = lab.pod_pids()
        lines = lab.ssh(" ".join(["cat", *(f"/proc/{pid}/cgroup" for pid in self.pids.values())]))
        paths = (f"/sys/fs/cgroup{line[3:]}" for line in lines.splitlines())
        self.containers = dict(zip(self.pids, paths, strict=True))
        self.pods = {name: path.rpartition("/")[0] for name, path in self.containers.items()}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self, pod, load, on=None):
        pinned = f"taskset -c {on}" if on else ""
        python = f"nsenter -t {self.pids[pod]} -n {pinned} python3 -S /root/workload.py"
        self.lab.ssh(
            f"(echo 0 > {self.containers[pod]}/cgroup.procs; exec setsid {python} {load}) "
            "</dev/null >/dev/null 2>>/root/workload.log &"
        )

    def stop(self):
        errors = self.lab.ssh(
            "pkill -9 -f '^python3 -S /root/workload'; rm -f /run/allocated /var/tmp/sparse;"
            "cat /root/workload.log 2>/dev/null; : > /root/workload.log"
        )
        assert not errors

    def gain(self, path, name, seconds):
        script = f"get() {{ grep '^{name} ' {path}; }}; get; sleep {seconds}; get"
        before, after = (int(line.split()[1]) for line in self.lab.ssh(script).splitlines())
        return after - before

    def throttle_disk(self, disk, iops, bps=0):
        self.lab.script("monitor.sh", "1", "block_set_io_throttle", disk, bps, 0, 0, iops, 0, 0)
