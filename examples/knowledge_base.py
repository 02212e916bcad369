"""A knowledge base that returns degraded answers but does not cache them.

GEARPLANE_PROVIDERS=providers.yaml python -m examples.knowledge_base answers.db "What is a canary?"
"""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from runtime_agent import Agent


def get_answer(agent: Agent, database: sqlite3.Connection, question: str) -> str:
    database.execute("CREATE TABLE IF NOT EXISTS answers (question TEXT PRIMARY KEY, answer TEXT)")
    if row := database.execute("SELECT answer FROM answers WHERE question = ?", [question]).fetchone():
        return str(row[0])
    reply = agent.complete({"messages": [{"role": "user", "content": question}]}, intent="article")
    if reply.degraded:
        # Do not cache a degraded answer: it would still be served after the outage ends.
        return f"{reply.text}\n(Provisional: {reply.model} answered instead of {reply.degraded_from}.)"
    with database:
        database.execute("INSERT OR REPLACE INTO answers VALUES (?, ?)", [question, reply.text])
    return reply.text


if __name__ == "__main__":
    path, question = sys.argv[1:]
    with (
        Agent.from_file(Path(__file__).with_name("routing.yaml")) as agent,
        closing(sqlite3.connect(path)) as database,
    ):
        print(get_answer(agent, database, question))
