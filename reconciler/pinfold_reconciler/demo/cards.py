"""The example agent's card."""

from pinfold.formats.canonical import Json


def trip_planner(url: str, *, name: str = "trip-planner", version: str = "1.0.0") -> Json:
    return {
        "name": name,
        "version": version,
        "description": "Plans a trip to the city that you name.",
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        ],
        "capabilities": {"streaming": True},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [
            {
                "id": "plan-trip",
                "name": "Plan a trip",
                "description": "Suggests how to spend two days in a city.",
                "tags": ["travel"],
            }
        ],
    }
