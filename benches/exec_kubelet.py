"""In place of a kubelet's exec: joins each `kubepawl tunnel` to the admin socket of a real sidecar on this host."""

from __future__ import annotations

import asyncio
import ssl
import sys
from contextlib import suppress
from pathlib import Path

# About what runc takes to start a process in a container.
START_SECONDS = 0.06
BINARY, CLOSE, STDOUT = 0x82, 0x88, b"\x01"
UPGRADED = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"


async def to_sidecar(frames: asyncio.StreamReader, sidecar: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, OSError):
        while (head := await frames.readexactly(2))[0] != CLOSE:
            length = head[1] & 0x7F
            if length == 126:
                length = int.from_bytes(await frames.readexactly(2))
            mask, masked = await frames.readexactly(4), await frames.readexactly(length)
            whole_mask = (mask * (length // 4 + 1))[:length]
            sidecar.write((int.from_bytes(masked) ^ int.from_bytes(whole_mask)).to_bytes(length)[1:])
    sidecar.close()


async def from_sidecar(sidecar: asyncio.StreamReader, frames: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await sidecar.read(32 << 10):
            length = len(data) + 1
            size = bytes([length]) if length < 126 else b"\x7e" + length.to_bytes(2)
            frames.write(bytes([BINARY]) + size + STDOUT + data)
    frames.close()


async def serve(port: int, lab: Path, socket: Path) -> None:
    async def run(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await reader.readuntil(b"\r\n\r\n")
        writer.write(UPGRADED)
        await asyncio.sleep(START_SECONDS)
        admin_reader, admin_writer = await asyncio.open_unix_connection(socket)
        await asyncio.gather(to_sidecar(reader, admin_writer), from_sidecar(admin_reader, writer))

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(lab / "server.crt", lab / "server.key")
    await (await asyncio.start_server(run, "127.0.0.1", port, ssl=tls, backlog=1024)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3])))
