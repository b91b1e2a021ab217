"""A LangGraph run that stops before its tool call, and resumes in a new process on the same pin.

After the README's first run, with `pinfold dev --examples` still running:

    source .pinfold/runtime.env
    pip install 'pinfold[langchain]' langgraph langgraph-checkpoint-sqlite
    python langgraph_resume.py threads.db   # stops before the call
    python langgraph_resume.py threads.db   # makes it, whatever was approved meanwhile
"""

import asyncio
import sys

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

from pinfold import Registry
from pinfold.integrations.langchain import call_tools, current_run, pinned


async def model(state: MessagesState, config: RunnableConfig):
    """Stands in for `chat_model.bind_tools(current_run(config).tools).ainvoke(...)`."""
    last = state["messages"][-1]
    if isinstance(last, ToolMessage):
        return {"messages": [AIMessage(last.text)]}
    call = {"id": "1", "name": "bookings__get_booking", "args": {"id": last.text}}
    return {"messages": [AIMessage("", tool_calls=[call])]}


builder = StateGraph(MessagesState)
builder.add_node("model", model)
builder.add_node("tools", call_tools)
builder.add_edge(START, "model")
builder.add_conditional_edges("model", tools_condition)
builder.add_edge("tools", "model")


async def main(database):
    async with (
        Registry.from_env() as registry,
        AsyncSqliteSaver.from_conn_string(database) as saver,
    ):
        graph = builder.compile(checkpointer=saver, interrupt_before=["tools"])
        thread = {"configurable": {"thread_id": "trip-1"}}
        waiting = (await graph.aget_state(thread)).next
        async with pinned(registry, graph, thread, routes=["bookings"]) as config:
            version = current_run(config).pin.route("bookings").version
            state = await graph.ainvoke(None if waiting else {"messages": ["42"]}, config)
        print(f"bookings@{version}:", state["messages"][-1].text or "stopped before the call")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
