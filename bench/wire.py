"""Two network namespaces with a slow wire between them. The kernel's netem is often missing."""

import fcntl
import os
import queue
import select
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from checkpoint import output_of

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
# Large packets, so that the relay takes little from the processors.
MTU = 65000
Packets = queue.SimpleQueue[tuple[float, bytes] | None]


def receive(device: int, packets: Packets, delay: float, stop: threading.Event) -> None:
    while not stop.is_set():
        if select.select([device], [], [], 0.1)[0]:
            packets.put((time.monotonic() + delay, os.read(device, MTU)))
    packets.put(None)


def deliver(device: int, packets: Packets) -> None:
    for due, packet in iter(packets.get, None):
        time.sleep(max(0, due - time.monotonic()))
        os.write(device, packet)


def plug_in(stack: ExitStack, namespace: str, address: str) -> int:
    output_of("ip", "netns", "add", namespace)
    stack.callback(output_of, "ip", "netns", "delete", namespace)
    device, name = os.open("/dev/net/tun", os.O_RDWR), f"shunt{os.getpid()}"
    stack.callback(os.close, device)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN | IFF_NO_PI))
    output_of("ip", "link", "set", name, "netns", namespace)
    for step in [f"address add {address}/24 dev {name}", "link set lo up", f"link set {name} mtu {MTU} up"]:
        output_of("ip", "-n", namespace, *step.split())
    return device


@contextmanager
def networks(milliseconds_apart: float) -> Iterator[list[list[str]]]:
    """What each host's commands start with. Only the keepers' messages are delayed, by half of that each way."""
    if not milliseconds_apart:
        yield [[], []]
        return
    names = [f"shunt-bench-{os.getpid()}-{host}" for host in range(2)]
    with ExitStack() as stack:
        devices = [plug_in(stack, name, f"192.0.2.{host + 1}") for host, name in enumerate(names)]
        stop = threading.Event()
        for source, target in [devices, devices[::-1]]:
            packets: Packets = queue.SimpleQueue()
            for thread in [
                threading.Thread(target=receive, args=(source, packets, milliseconds_apart / 2000, stop)),
                threading.Thread(target=deliver, args=(target, packets)),
            ]:
                thread.start()
                stack.callback(thread.join)
        stack.callback(stop.set)
        yield [["nsenter", f"--net=/run/netns/{name}"] for name in names]
