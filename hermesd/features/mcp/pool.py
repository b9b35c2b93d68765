"""The daemon's MCP servers. Sessions that would start a server in the same way share it."""

import time
from collections.abc import Callable

from hermesd.agent.services import Services
from hermesd.core.tasks import Tasks
from hermesd.features.mcp.server import Server
from hermesd.mcp.definitions import Launch


class ServerPool:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._servers: list[Server] = []
        self._tasks = Tasks()

    def acquire(self, launch: Launch, user: Callable[[], None]) -> Server:
        server = next((server for server in self._servers if server.users and server.launch == launch), None)
        if server is None:
            self._servers.append(server := Server(launch, self._services, self._tasks))
            server.start()
        server.users.add(user)
        return server

    def release(self, server: Server, user: Callable[[], None]) -> None:
        server.users.discard(user)
        if not (server.users or server.callers):
            server.stop()

    def stop_idle(self, idle_s: float) -> None:
        for server in self._servers:
            idle = server.connection and time.monotonic() - server.used_at > idle_s
            if not server.callers and (idle or not server.users):
                server.stop()
        self._servers = [server for server in self._servers if server.users or server.callers]

    async def close(self) -> None:
        for server in self._servers:
            server.users.clear()
            server.stop()
        await self._tasks.wait()
