"""A chat to put behind `stitch relay`. No route knows how to resume."""

import asyncio
import os
import secrets
import sqlite3
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException
from fastapi.security import HTTPBasic, HTTPBasicCredentials
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel

from users import User, router

HOOK_SECRET = os.environ["HOOK_SECRET"].encode()
app = FastAPI()
app.include_router(router)

db = sqlite3.connect(os.environ.get("ANSWERS_DB", "answers.db"), isolation_level=None)
db.execute("CREATE TABLE IF NOT EXISTS answers (run PRIMARY KEY, user, text, outcome)")


def settle(run: str, outcome: str) -> None:
    """A complete answer stays so, whatever is said of its run later."""
    db.execute("UPDATE answers SET outcome = ? WHERE run = ? AND outcome != 'complete'", (outcome, run))


async def model(question: str) -> AsyncIterator[str]:
    for word in question.split():
        await asyncio.sleep(0.2)
        if word == "crash":
            raise RuntimeError("the model failed")
        yield word + " "


@app.post("/chat", response_class=EventSourceResponse)
async def chat(
    user: User, question: Annotated[str, Body(embed=True)], stitch_run: Annotated[str, Header()]
) -> AsyncIterator[ServerSentEvent]:
    db.execute("INSERT INTO answers VALUES (?, ?, '', 'running')", (stitch_run, user))
    async for word in model(question):
        db.execute("UPDATE answers SET text = text || ? WHERE run = ?", (word, stitch_run))
        yield ServerSentEvent(data=word)
    settle(stitch_run, "complete")
    yield ServerSentEvent(raw_data="[DONE]")


@app.post("/report", response_class=EventSourceResponse)
async def report(user: User) -> AsyncIterator[ServerSentEvent]:
    yield ServerSentEvent(event="progress", data=50)
    yield ServerSentEvent(event="ready", data=f"the report for {user}")


@app.get("/answers")
async def history(user: User) -> list[dict[str, str]]:
    rows = db.execute("SELECT text, outcome FROM answers WHERE user = ?", (user,))
    return [{"text": text, "outcome": outcome} for text, outcome in rows]


class End(BaseModel):
    run: str
    outcome: str


@app.post("/ended")
async def ended(end: End, caller: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())]) -> None:
    if not secrets.compare_digest(caller.password.encode(), HOOK_SECRET):
        raise HTTPException(403)
    settle(end.run, end.outcome)
