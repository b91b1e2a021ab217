"""A real A2A agent on loopback, built on the official SDK."""

from pinfold_reconciler.demo.cards import trip_planner
from pinfold_reconciler.demo.upstreams import TripPlanner, agent_app
from tests.support.loopback import in_a_thread
from tests.support.ports import free_port


class Agent(TripPlanner):
    """Runs in a thread. `card` is its unsigned card, and `heard` the text of each message."""

    def __init__(self, name="trip-planner", version="1.0.0"):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}/"
        self.card = trip_planner(self.url, name=name, version=version)
        self.heard = []
        self._serving = in_a_thread(agent_app(self.card, self), port, timeout_graceful_shutdown=1)

    def __enter__(self):
        self._serving.__enter__()
        return self

    def __exit__(self, *details):
        self._serving.__exit__(*details)

    async def execute(self, context, event_queue):
        self.heard.append(context.get_user_input())
        await super().execute(context, event_queue)
