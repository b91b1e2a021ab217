"""Those who use the system while it fails. Each records what it was told, and judges nothing."""

import asyncio
import itertools
import random
import re
import time
from contextlib import suppress

import aiohttp

from pinfold import NotFoundError, PinfoldError, RevokedError, UnavailableError
from pinfold.cli.client import Client
from pinfold.formats.api import Decided, Entry
from pinfold.formats.cards import sign_card
from pinfold_reconciler.demo.cards import trip_planner
from tests.chaos.checker import APPROVED_TOOL
from tests.chaos.history import Change, Sighting

RECENT = 30  # questions are mostly about the entries that are changing
PATIENCE = 2  # of a writer, which then sends its request again


class Actor:
    def __init__(self, name, rig, history, seed):
        self.name, self.rig, self.history = name, rig, history
        self.chance = random.Random(f"{seed}/{name}")
        self.stopping = False

    async def work(self):
        while not self.stopping:
            await self.step()
            await self.pause()

    async def pause(self):
        await asyncio.sleep(self.chance.uniform(0, 0.1))

    def entries(self, kind=""):
        submitted = (c.entry for c in self.history.changes if c.action == "submit")
        return [entry for entry in submitted if entry.startswith(kind)]

    def pick(self, kind, count):
        entries = self.entries(kind)
        pool = entries if self.chance.random() < 0.2 else entries[-RECENT:]
        return self.chance.sample(pool, min(count, len(pool)))


class Writer(Actor):
    """Has names of its own, so the order of the decisions on each entry is known."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._publisher = Client(self.rig.url, self.rig.admin["PINFOLD_TOKEN"], PATIENCE)
        self._approver = Client(self.rig.url, self.rig.approver["PINFOLD_TOKEN"], PATIENCE)
        self._entries = {}
        self._numbers = itertools.count()

    async def step(self):
        action = self.chance.choices(["submit", "approve", "withdraw", "revoke"], [4, 4, 1, 2])[0]
        states = {
            "approve": ["pending"],
            "withdraw": ["approved"],
            "revoke": ["approved", "withdrawn"],
        }.get(action, [])
        recent = list(self._entries.values())[-RECENT // 3 :]
        if fitting := [entry for entry in recent if entry.state in states]:
            await self.decide(action, self.chance.choice(fitting))
        else:
            await self.submit()

    async def submit(self):
        number = next(self._numbers)
        name = f"{self.name}-{number}"
        if number % 2:
            card = trip_planner("https://agents.example.com/", name=name)
            path, body = "/v1/agents", sign_card(card, self.rig.key)
        else:
            route = {"name": name, "upstream": self.rig.upstream.url, "tools": [APPROVED_TOOL]}
            path, body = "/v1/routes", route
        change = Change(self.name, "submit", "", time.monotonic())
        if entry := await self._send(change, self._publisher, path, body, Entry):
            change.entry = ref_of(entry)
            self.history.changes.append(change)
            self._entries[entry.digest] = entry
        return entry

    async def decide(self, action, entry):
        change = Change(self.name, action, ref_of(entry), time.monotonic())
        self.history.changes.append(change)
        body = {"action": action, "targets": [{"ref": entry.digest, "step": entry.step}]}
        if decided := await self._send(change, self._approver, "/v1/decisions", body, Decided):
            change.revision = decided.revision
            [self._entries[entry.digest]] = decided.items
        else:
            del self._entries[entry.digest]

    async def _send(self, change, client, *request):
        while not (self.stopping and change.attempts):
            change.attempts += 1
            try:
                answer = await asyncio.to_thread(client.post, *request)
            except UnavailableError:
                await self.pause()
            except PinfoldError as error:
                self.history.crashes.append(f"{change} was refused: {error}")
                break
            else:
                change.acknowledged = True
                return answer
        return None


class Agent(Actor):
    """Pins, resolves and calls tools. Now and then it starts again from its cache."""

    def __init__(self, *arguments, cache):
        super().__init__(*arguments)
        self._cache = cache
        self._runs = itertools.count()
        self.registry = None

    async def open(self):
        urls = [self.rig.url, self.rig.parts["gateway-1"].url]
        self.registry = await self.rig.sdk(urls, cache=self._cache).__aenter__()

    async def close(self):
        await self.registry.__aexit__()

    async def revision(self):
        return self.registry.status().revision

    async def step(self):
        await self._run(self.pick("agent/", 3) + self.pick("route/", 2), self.chance.randint(1, 15))
        if self.chance.random() < 0.25:
            await self.close()
            await self._start_again()

    async def sweep(self):
        await self._run(self.entries(), 1, calls=False)

    async def _start_again(self):
        while True:
            try:
                await self.open()
            except PinfoldError as error:
                self.history.starts.append((self.name, repr(error)))
                await self.pause()
            else:
                self.history.starts.append((self.name, None))
                return

    async def _run(self, entries, steps, calls=True):
        pin, run = self.registry.pin(), next(self._runs)

        async def ask(way, entry, question):
            revision, began = await self.revision(), time.monotonic()
            outcome = await _outcome(question)
            facts = (way, entry, outcome, revision, began, time.monotonic(), run, pin.revision)
            self.history.sightings.append(Sighting(self.name, *facts))
            return outcome

        served = [e for e in entries if await ask("lookup", e, _look_up(pin, e)) == "served"]
        routes = {e: _name(e) for e in served if calls and e.startswith("route/")}
        async with pin.toolset(optional=[*routes.values(), "none"]) as tools:
            for _ in range(steps - 1):
                for entry in entries:
                    await ask("lookup", entry, _look_up(pin, entry))
                for entry, name in routes.items():
                    if name not in tools.skipped:
                        await ask("call", entry, _call(tools, name))
                await self.pause()


class Prober(Actor):
    """Asks one gateway for routes in every state, and for a tool that nobody approved."""

    def __init__(self, *arguments, http):
        super().__init__(*arguments)
        self._http, self._url = http, self.rig.parts[self.name].url

    async def revision(self):
        """0 while the gateway is down."""
        with suppress(aiohttp.ClientError, TimeoutError):
            async with self._http.get(f"{self._url}/metrics") as response:
                found = re.search(r"^pinfold_gateway_revision (.+)", await response.text(), re.M)
                return int(float(found[1]))
        return 0

    async def step(self):
        await self._probe(self.pick("route/", 3))

    async def sweep(self):
        await self._probe(self.entries("route/"))

    async def _probe(self, entries):
        revision = await self.revision()
        with suppress(aiohttp.ClientError, TimeoutError):
            for entry in entries if revision else ():
                began, outcome = time.monotonic(), await self._ask(entry, "tools/list", {})
                facts = ("gateway", entry, outcome, revision, began, time.monotonic())
                self.history.sightings.append(Sighting(self.name, *facts))
                if outcome == "served":
                    forbidden = {"name": "cancel_booking", "arguments": {"id": "1"}}
                    await self._ask(entry, "tools/call", forbidden)

    async def _ask(self, entry, method, params):
        headers = {
            "Authorization": f"Bearer {self.rig.runtime['PINFOLD_TOKEN']}",
            "Accept": "application/json, text/event-stream",
        }
        url = f"{self._url}/mcp/{entry.removeprefix('route/')}"
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        async with self._http.post(url, json=body, headers=headers) as response:
            await response.read()
            return {200: "served", 410: "revoked"}.get(response.status, "absent")


def ref_of(entry):
    return f"{entry.kind}/{entry.name}@{entry.version}"


def _name(entry):
    return re.split("[/@]", entry)[1]


async def _look_up(pin, entry):
    name = _name(entry)
    found = await pin.resolve(name) if entry.startswith("agent/") else pin.route(name)
    if not entry.endswith(f"/{found.name}@{found.version}"):
        raise PinfoldError(f"the answer is {found.name}@{found.version}")


async def _call(tools, route):
    result = await tools.call(f"{route}__{APPROVED_TOOL}", {"text": route})
    if result.text != route:
        raise PinfoldError(f"the tool said {result.text!r}")


async def _outcome(question):
    try:
        await question
    except RevokedError:
        return "revoked"
    except NotFoundError:
        return "absent"
    except PinfoldError as error:
        return "retry" if error.retryable else repr(error)
    return "served"
