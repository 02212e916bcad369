"""A LangChain agent on its defaults. OPENAI_BASE_URL and OPENAI_API_KEY name the gateway."""

from langchain.agents import create_agent
from langchain.messages import AIMessage


def track_parcel(parcel: str) -> str:
    """Return the day on which a parcel arrives."""
    return f"{parcel} arrives on Friday"


result = create_agent("openai:support", [track_parcel]).invoke({"messages": "Where is parcel P-1042?"})
for message in result["messages"]:
    if isinstance(message, AIMessage):
        print(message.response_metadata["model_name"], message.response_metadata["id"])
print(result["messages"][-1].text)
