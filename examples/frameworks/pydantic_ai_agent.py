"""A pydantic-ai agent on its defaults. OPENAI_BASE_URL and OPENAI_API_KEY name the gateway."""

from pydantic_ai import Agent, ModelResponse


def track_parcel(parcel: str) -> str:
    """Return the day on which a parcel arrives."""
    return f"{parcel} arrives on Friday"


result = Agent("openai:support", tools=[track_parcel]).run_sync("Where is parcel P-1042?")
for message in result.all_messages():
    if isinstance(message, ModelResponse):
        print(message.model_name, message.provider_response_id)
print(result.output)
