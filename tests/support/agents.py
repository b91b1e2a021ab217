"""A real A2A agent on loopback, built on the official SDK."""

import threading

import uvicorn

from pinfold_reconciler.demo.cards import trip_planner
from pinfold_reconciler.demo.upstreams import TripPlanner, agent_app
from tests.support.ports import free_port
from tests.support.waiting import eventually


class Agent(TripPlanner):
    """Runs in a thread. `card` is its unsigned card, and `heard` the text of each message."""

    def __init__(self, name="trip-planner", version="1.0.0"):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}/"
        self.card = trip_planner(self.url, name=name, version=version)
        self.heard = []
        options = {"loop": "asyncio", "log_config": None, "timeout_graceful_shutdown": 1}
        self._server = uvicorn.Server(
            uvicorn.Config(agent_app(self.card, self), port=port, **options)
        )
        self._thread = threading.Thread(target=self._server.run, daemon=True)

    def __enter__(self):
        self._thread.start()
        eventually(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join()

    async def execute(self, context, event_queue):
        self.heard.append(context.get_user_input())
        await super().execute(context, event_queue)
