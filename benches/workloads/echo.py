"""Short messages through asyncio, which reads each into a new buffer of 256 KiB and shrinks it."""

import asyncio
import socket


class Echo(asyncio.Protocol):
    left = 30_000

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.transport = transport
        transport.write(b"x" * 200)

    def data_received(self, data: bytes) -> None:
        Echo.left -= 1
        if Echo.left > 0:
            self.transport.write(data)
        else:
            loop.stop()


# Any program that has run for a while has freed such a block, which raises glibc's threshold.
bytes(bytearray(1 << 20))
loop = asyncio.new_event_loop()
for end in socket.socketpair():
    loop.run_until_complete(loop.create_connection(Echo, sock=end))
loop.run_forever()
print("done")
