"""An asyncio service that reads a question from one line and streams the answer.

GEARPLANE_PROVIDERS=providers.yaml python -m examples.asyncio_service 8001
echo Hello | nc localhost 8001
"""

import asyncio
import sys
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from runtime_agent import Agent, StreamBroken, Unavailable


async def handle_connection(agent: Agent, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(ConnectionError):
        question = (await reader.readline()).decode(errors="replace").strip()
        if not question:
            return
        try:
            # Exiting the block, for example when the client disconnects, cancels the upstream request.
            async with agent.astream(
                {"messages": [{"role": "user", "content": question}]}, intent="faq"
            ) as stream:
                async for delta in stream.text():
                    writer.write(delta.encode())
                    await writer.drain()
        except StreamBroken:
            writer.write(b"\n[The answer was interrupted.]")
        except Unavailable as error:
            writer.write(error.message.encode())
        writer.write(b"\n")


async def main(port: int) -> None:
    with Agent.from_file(Path(__file__).with_name("routing.yaml")) as agent:
        async with await asyncio.start_server(partial(handle_connection, agent), "127.0.0.1", port) as server:
            await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
