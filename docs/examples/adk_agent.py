"""A Google ADK agent that calls an approved tool and an approved A2A agent.

After the README's first run, with `pinfold dev --examples` still running:

    source .pinfold/runtime.env
    pip install 'pinfold[google-adk]'
    python adk_agent.py
"""

import asyncio

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool
from google.genai.types import ModelContent, Part, UserContent

from pinfold import Registry
from pinfold.integrations.google_adk import PinfoldToolset, remote_agent


class ScriptedModel(BaseLlm):
    """Stands in for a real model, so that this needs no key."""

    async def generate_content_async(self, llm_request, stream=False):
        heard = llm_request.contents[-1].parts
        if heard[0].function_response:
            booking, plan = (part.function_response.response for part in heard)
            parts = [Part(text=f"{booking['content'][0]['text']}\n{plan['result']}")]
        else:
            parts = [
                Part.from_function_call(name="bookings__get_booking", args={"id": "42"}),
                Part.from_function_call(name="trip_planner", args={"request": "Lisbon"}),
            ]
        yield LlmResponse(content=ModelContent(parts))


async def main():
    async with Registry.from_env() as registry:
        run = registry.pin()
        async with remote_agent(run, "trip-planner") as planner:
            concierge = LlmAgent(
                name="concierge",
                model=ScriptedModel(model="scripted"),
                tools=[PinfoldToolset(run.toolset("bookings")), AgentTool(planner)],
            )
            async with InMemoryRunner(concierge, app_name="travel") as runner:
                await converse(runner, "What shall I do on trip 42?")


async def converse(runner, text):
    session = await runner.session_service.create_session(app_name="travel", user_id="traveller")
    events = runner.run_async(
        user_id=session.user_id, session_id=session.id, new_message=UserContent(text)
    )
    async for event in events:
        if event.is_final_response():
            print(event.content.parts[0].text)


if __name__ == "__main__":
    asyncio.run(main())
