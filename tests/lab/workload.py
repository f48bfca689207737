"""Loads that run on the guest, inside a pod's container cgroup: workload.py NAME [ARGUMENT...]."""

import mmap
import os
import random
import socket
import sys
import time

MIB = 1 << 20


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def spin(count="1"):
    for _ in range(int(count) - 1):
        if not os.fork():
            break
    while True:
        pass


def spiky():
    while True:
        burn(0.055)
        time.sleep(0.3)


def reread(path, mebibytes):
    """The same data, over and over, with rests."""
    file = os.open(path, os.O_RDONLY)
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)  # or readahead would hide each miss
    while True:
        for index in range(int(mebibytes)):
            os.pread(file, MIB, index * MIB)
            time.sleep(0.1)


def fill_cache():
    """A sparse file takes page cache, and no disk. The kernel would drop a single pass first."""
    with open("/var/tmp/sparse", "w+b") as file, open(os.devnull, "wb") as null:
        file.truncate(8 << 30)
        while True:
            for offset in range(0, 8 << 30, 16 * MIB):
                for _ in range(2):
                    os.sendfile(null.fileno(), file.fileno(), offset, 16 * MIB)


def direct_reader(path):
    file, block = os.open(path, os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, 4096)
    return lambda: os.preadv(file, [block], random.randrange(100 * MIB // 4096) * 4096)


def read_disk(path, count="1"):
    for _ in range(int(count) - 1):
        if not os.fork():
            break
    read = direct_reader(path)
    while True:
        read()


def allocate(mebibytes, then_on=None):
    kept = b"x" * (int(mebibytes) * MIB)
    if then_on:
        os.sched_setaffinity(0, {int(then_on)})
    open("/run/allocated", "w").close()
    while kept:
        pass


def flood(address):
    """To the guest's own end of the pod's link."""
    sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    while True:
        sender.sendto(bytes(60000), (address, 9))


def serve(cached, uncached):
    """Twenty requests a second: some CPU, a read from its cache, and for every fourth, the disk."""
    file, read = os.open(cached, os.O_RDONLY), direct_reader(uncached)
    for index in range(100):
        os.pread(file, MIB, index * MIB)
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
    with open("/run/latencies", "a", buffering=1) as log:
        for number in range(10**9):
            due = time.monotonic() + 0.05
            time.sleep(0.05)
            burn(0.002)
            os.pread(file, MIB // 4, random.randrange(400) * MIB // 4)
            if number % 4 == 0:
                read()
            log.write(f"{time.monotonic() - due}\n")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
