"""A loopback TCP relay that plays a bad link, and counts the bytes that cross it."""

import asyncio
import contextlib
import itertools
import socket
import struct
import threading
import time

from edgepacb.net.endpoints import Endpoint


class Relay:
    def __init__(self, target_url, delay=0.0):
        """`delay` is in seconds, each way."""
        self.target, self.delay = Endpoint.parse(target_url), delay
        self.up = self.down = self.connections = 0
        self.refusing = self.swallowing = False  # a connection that the second meets stays dead
        self.history = []  # each time that bytes came, and the bill by then
        self._segments = {}  # both ways, of each connection from a client
        self._writers, self._forgotten = set(), set()
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._accept, "127.0.0.1", 0, backlog=1024))
        self.url = f"tcp://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    @property
    def live(self):
        """Whether a connection is still open, so that the counts may yet grow."""
        return bool(self._writers)

    @property
    def packets(self):
        """TCP segments both ways on the live connections to the target, by Linux's count."""
        sockets = [each.get_extra_info("socket") for each in self._writers]
        infos = [each.getsockopt(socket.SOL_TCP, socket.TCP_INFO, 144) for each in sockets]
        far = [each.getpeername() == self.target for each in sockets]
        return sum(sum(struct.unpack_from("II", info, 136)) for info in itertools.compress(infos, far))

    @property
    def billed(self):
        """The bytes on the clients' side, with 52 of headers for each segment."""
        return self.up + self.down + 52 * sum(list(self._segments.values()))

    def cut(self):
        """Reset the live connections."""
        self._loop.call_soon_threadsafe(lambda: [writer.transport.abort() for writer in self._writers])

    def forget(self):
        """Swallow all that the live connections carry from now on, and tell neither end, as a NAT does."""
        self._forgotten |= self._writers

    async def _accept(self, reader, writer):
        writers, near = {writer}, writer.get_extra_info("socket")
        with contextlib.suppress(OSError, asyncio.CancelledError):
            if not self.refusing:
                far_reader, far_writer = await asyncio.open_connection(*self.target)
                writers.add(far_writer)
                self._writers |= writers
                self.connections += 1
                await asyncio.gather(
                    self._carry(reader, far_writer, "up", near), self._carry(far_reader, writer, "down", near)
                )
        self._writers -= writers
        for each in writers:
            each.close()

    async def _carry(self, reader, writer, direction, near):
        on_the_way = asyncio.Queue()

        async def deliver():
            while True:
                due, data = await on_the_way.get()
                await asyncio.sleep(due - time.monotonic())
                if self.swallowing:
                    self._forgotten.add(writer)
                if writer not in self._forgotten:
                    writer.write(data) if data else writer.close()
                if not data:
                    return

        delivery = asyncio.create_task(deliver())
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                setattr(self, direction, getattr(self, direction) + len(data))
                on_the_way.put_nowait((time.monotonic() + self.delay, data))
                self._segments[near] = sum(
                    struct.unpack_from("II", near.getsockopt(socket.SOL_TCP, socket.TCP_INFO, 144), 136)
                )
                self.history.append((time.monotonic(), self.billed))
        on_the_way.put_nowait((time.monotonic() + self.delay, b""))
        await delivery

    async def _shut(self):
        self._server.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._shut(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
