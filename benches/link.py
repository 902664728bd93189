"""A network with latency, and no limit on bandwidth. It runs in a process of its own, so that it holds up nobody."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from harness import Endpoint, free_port, server

ROUND_TRIP = 0.05


async def delay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    queue: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        while (item := await queue.get())[1]:
            await asyncio.sleep(item[0] - time.monotonic())
            writer.write(item[1])
        writer.close()

    delivery = asyncio.create_task(deliver())
    with suppress(OSError):
        while data := await reader.read(1 << 20):
            queue.put_nowait((time.monotonic() + ROUND_TRIP / 2, data))
    queue.put_nowait((0, b""))
    await delivery


async def relay_from(port: int, target: int) -> None:
    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # TCP's own handshake.
        await asyncio.sleep(ROUND_TRIP)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target, limit=1 << 20)
        await asyncio.gather(delay(reader, far_writer), delay(far_reader, writer))

    await (await asyncio.start_server(relay, "127.0.0.1", port)).serve_forever()


@contextmanager
def far_away(near: Endpoint) -> Iterator[Endpoint]:
    port = free_port()
    with server([sys.executable, __file__, port, near.port], port):
        yield Endpoint(port, near.ca)


if __name__ == "__main__":
    asyncio.run(relay_from(int(sys.argv[1]), int(sys.argv[2])))
