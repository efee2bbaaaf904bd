"""A chat to put behind `stitch relay`. No route knows how to resume."""

import asyncio
import os
import secrets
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


class Answer(BaseModel):
    user: str
    text: str = ""
    outcome: str = "running"


answers: dict[str, Answer] = {}  # by run; stands in for your database


async def save(run: str, outcome: str) -> None:
    await asyncio.sleep(1.5)  # a slow write
    answers[run].outcome = outcome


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
    answer = answers[stitch_run] = Answer(user=user)
    async for word in model(question):
        answer.text += word
        yield ServerSentEvent(data=word)
    yield ServerSentEvent(raw_data="[DONE]")
    await save(stitch_run, "complete")


@app.post("/report", response_class=EventSourceResponse)
async def report(user: User) -> AsyncIterator[ServerSentEvent]:
    yield ServerSentEvent(event="progress", data=50)
    yield ServerSentEvent(event="ready", data=f"the report for {user}")


@app.get("/answers")
async def history(user: User) -> list[Answer]:
    return [answer for answer in answers.values() if answer.user == user]


class End(BaseModel):
    run: str
    outcome: str


@app.post("/ended")
async def ended(end: End, caller: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())]) -> None:
    if not secrets.compare_digest(caller.password.encode(), HOOK_SECRET):
        raise HTTPException(403)
    if end.run in answers and end.outcome != "complete":
        await save(end.run, end.outcome)
