"""The versioned formats that the agent and the server exchange."""
