from tuning.features.blkio.storage import read_storage
from tuning.features.blkio.storage_names import find


def test_partitions_and_volumes_lead_to_whole_disks(bare):
    bare.add_block("nvme0n1", "259:0")
    bare.add_block("nvme0n1p2", "259:7", parent="nvme0n1")
    bare.add_block("loop0", "7:0")
    bare.add_block("dm-0", "253:0", members=["nvme0n1p2", "vda"])
    bare.put("/sys/block/dm-0/dm/name", "my--data-pod--store")
    bare.put("/sys/block/dm-0/dm/uuid", "LVM-abc")
    bare.put(
        "/proc/self/mountinfo",
        "1 0 259:7 / / rw shared:1 - xfs /dev/root rw\n"
        "2 1 253:0 / /my\\040data rw - xfs /dev/mapper/x rw\n3 1 0:5 / /nfs rw - nfs a:/b rw",
    )
    storage, both = read_storage(bare), ("nvme0n1", "vda")
    assert [(disk.name, disk.controls) for disk in storage.disks] == [
        (name, ("bfq", "iocost")) for name in both
    ]
    assert storage.mounts == {"/": ("nvme0n1",), "/my data": both, "/nfs": ()}
    assert storage.volume_groups == {"my-data": both}
    assert storage.devices["/dev/my-data/pod-store"] == both


def test_btrfs_is_on_all_of_its_devices(bare):
    bare.add_block("vdb", "254:16")
    bare.put("/proc/self/mountinfo", "1 0 0:31 /@ / rw - btrfs /dev/vda rw")
    assert read_storage(bare).mounts == {"/": ("vda",)}
    for name in ("vda", "vdb"):
        bare.put(f"/sys/fs/btrfs/1234/devices/{name}", "")
    assert read_storage(bare).mounts == {"/": ("vda", "vdb")}


def test_a_linked_data_directory_is_recorded(bare):
    bare.put("/data/containerd/file", "")
    bare.path("/var/lib/containerd").symlink_to("../../data/containerd")
    assert read_storage(bare).links == {"/var/lib/containerd": "/data/containerd"}


def test_limits_go_on_the_volume_itself_and_on_a_partitions_disk(bare):
    bare.add_block("vda1", "254:1", parent="vda")
    bare.add_block("md0", "9:0", members=["vda1"])
    bare.add_block("md0p1", "259:0", parent="md0")
    bare.add_block("dm-0", "253:0", members=["md0p1"])
    bare.put("/proc/self/mountinfo", "1 0 254:1 / / rw - xfs a rw\n2 1 253:0 / /x rw - xfs b rw")
    storage = read_storage(bare)
    assert storage.mounts == {"/": ("vda",), "/x": ("vda",)}
    assert storage.stacked == {
        "/dev/dm-0": ("dm-0",),
        "/x": ("dm-0",),
        "/dev/md0": ("md0",),
        "/dev/md0p1": ("md0",),
    }


def test_a_multipath_device_is_the_disk(bare):
    bare.add_block("dm-0", "253:0", members=["vda"])
    bare.put("/sys/block/dm-0/mq/0", "")
    assert read_storage(bare).devices["/dev/dm-0"] == ("dm-0",)


def test_a_volume_group_with_no_volume_yet_is_found(bare):
    bare.put("/etc/lvm/backup/csi", 'csi {\n\tid = "g-1"\n\tpv0 {\n\t\tid = "p-1"\n\t}\n}')
    bare.path("/dev/disk/by-id").mkdir(parents=True)
    bare.path("/dev/disk/by-id/lvm-pv-uuid-p-1").symlink_to("../../vda")
    assert read_storage(bare).volume_groups == {"csi": ("vda",)}


def test_odd_characters_in_a_pods_mount_hide_no_other(bare):
    odd = f"2 1 254:0 /x\ry\u2028z /var/lib/kubelet/pods/{'a' * 32}/s rw - xfs a rw"
    bare.put("/proc/self/mountinfo", f"{odd}\n1 0 254:0 / /data/pods/ssd rw - xfs a rw")
    assert read_storage(bare).mounts == {"/data/pods/ssd": ("vda",)}


def test_a_path_on_a_mount_that_is_missing_leads_to_no_disk(bare):
    bare.put(
        "/etc/fstab",
        "/dev/vda / ext4\n# a /old xfs\nLABEL=d  /my\\040data/ xfs nofail\na none swap",
    )
    bare.put("/etc/systemd/system/srv.mount", "[Mount]\nWhere=/srv\n")
    storage = read_storage(bare)
    assert storage.mounts == {"/": ("vda",), "/my data": (), "/srv": ()}
    assert "/srv is not mounted" in find("path", "/srv/db", storage).fault


def test_a_link_into_a_network_mount_is_not_followed(bare):
    bare.put("/proc/self/mountinfo", "1 0 254:0 / / rw - xfs a rw\n2 1 0:5 / /nfs rw - nfs a:/b rw")
    bare.path("/var/lib/shared").symlink_to("../../nfs/absent")
    assert read_storage(bare).links == {"/var/lib/shared": "/nfs/absent"}
