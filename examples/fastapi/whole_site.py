"""The chat, with the other kinds of route that an application has. Run it as whole_site:app."""

import asyncio
import itertools
import json
import secrets
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Body, Cookie, Depends, Header, HTTPException, Response, WebSocket
from fastapi.responses import StreamingResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

from app import app, db, model
from users import User

Question = Annotated[str, Body(embed=True)]


@app.get("/me")
async def me(user: User) -> str:
    return user


@app.get("/feed", response_class=EventSourceResponse)
async def feed(last_event_id: Annotated[int, Header()] = 0) -> AsyncIterator[ServerSentEvent]:
    for number in itertools.count(last_event_id + 1):
        yield ServerSentEvent(id=str(number), data=number)
        await asyncio.sleep(0.1)


@app.websocket("/echo")
async def echo(socket: WebSocket) -> None:
    await socket.accept()
    async for text in socket.iter_text():
        await socket.send_text(text)


@app.post("/tokens")
async def tokens(question: Question) -> StreamingResponse:
    """Raw tokens under the label of an event stream, as many tutorials have it."""
    return StreamingResponse(model(question), media_type="text/event-stream")


@app.post("/v1/chat/completions", response_class=EventSourceResponse)
async def completions(
    user: User, question: Question, stitch_run: Annotated[str, Header()]
) -> AsyncIterator[ServerSentEvent]:
    """A gateway that passes on a model's chunks, and leaves their outcome to /ended."""
    db.execute("INSERT INTO answers VALUES (?, ?, '', 'running')", (stitch_run, user))
    try:
        async for word in model(question):
            db.execute("UPDATE answers SET text = text || ? WHERE run = ?", (word, stitch_run))
            yield ServerSentEvent(raw_data=json.dumps({"choices": [{"index": 0, "delta": {"content": word}}]}))
    except RuntimeError:
        yield ServerSentEvent(raw_data=json.dumps({"error": {"type": "server_error", "message": "overloaded"}}))
    yield ServerSentEvent(raw_data="[DONE]")


sessions: dict[str, str] = {}  # the user of each cookie


def session_user(session: Annotated[str, Cookie()] = "") -> str:
    if session not in sessions:
        raise HTTPException(401)
    return sessions[session]


SessionUser = Annotated[str, Depends(session_user)]


@app.post("/cookie/login/{user}")
async def start_session(user: str, response: Response) -> None:
    session = secrets.token_hex()
    sessions[session] = user
    response.set_cookie("session", session)


@app.get("/cookie/auth")
async def renew_session(user: SessionUser, session: Annotated[str, Cookie()], response: Response) -> None:
    """Each cookie is good once."""
    del sessions[session]
    await start_session(user, response)
    response.headers["X-User"] = user


@app.post("/cookie/chat", response_class=EventSourceResponse, dependencies=[Depends(session_user)])
async def session_chat(question: Question) -> AsyncIterator[ServerSentEvent]:
    async for word in model(question):
        yield ServerSentEvent(data=word)
    yield ServerSentEvent(raw_data="[DONE]")
