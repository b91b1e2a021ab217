"""A Google ADK agent that calls an approved tool, then hands over to an approved A2A agent.

pinfold dev --examples      # in another terminal
source .pinfold/runtime.env
pip install 'pinfold[google-adk]'
python adk_agent.py
"""

import asyncio

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai.types import ModelContent, Part, UserContent

from pinfold import Registry
from pinfold.integrations.google_adk import PinfoldToolset, remote_agent


class ScriptedModel(BaseLlm):
    """Stands in for a real model, so that this needs no key."""

    async def generate_content_async(self, llm_request, stream=False):
        if llm_request.contents[-1].parts[0].function_response:
            name, args = "transfer_to_agent", {"agent_name": "trip_planner"}
        else:
            name, args = "bookings__get_booking", {"id": "42"}
        yield LlmResponse(content=ModelContent(Part.from_function_call(name=name, args=args)))


async def main():
    async with Registry.from_env() as registry:
        run = registry.pin()
        async with remote_agent(run, "trip-planner") as planner:
            concierge = LlmAgent(
                name="concierge",
                model=ScriptedModel(model="scripted"),
                tools=[PinfoldToolset(run.toolset("bookings"))],
                sub_agents=[planner],
            )
            async with InMemoryRunner(concierge, app_name="travel") as runner:
                await converse(runner, "Lisbon")


async def converse(runner, text):
    session = await runner.session_service.create_session(app_name="travel", user_id="traveller")
    events = runner.run_async(
        user_id=session.user_id, session_id=session.id, new_message=UserContent(text)
    )
    async for event in events:
        for part in event.content.parts if event.content else ():
            if part.function_response and "content" in part.function_response.response:
                print("tool:", part.function_response.response["content"][0]["text"])
            elif part.text:
                print(f"{event.author}:", part.text)


if __name__ == "__main__":
    asyncio.run(main())
