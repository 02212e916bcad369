"""An agent of the OpenAI Agents SDK. OPENAI_BASE_URL and OPENAI_API_KEY name the gateway."""

from agents import Agent, Runner, function_tool, set_tracing_disabled

set_tracing_disabled(True)  # or the SDK sends each run to OpenAI


@function_tool
def track_parcel(parcel: str) -> str:
    """Return the day on which a parcel arrives."""
    return f"{parcel} arrives on Friday"


result = Runner.run_sync(Agent("Support", model="support", tools=[track_parcel]), "Where is parcel P-1042?")
for response in result.raw_responses:
    print(response.response_id)  # the SDK keeps no model name, so a degraded reply's id has it
print(result.final_output)
