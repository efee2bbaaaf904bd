"""The chat, with routes that are none of the relay's business. Run it as whole_site:app."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Header, WebSocket
from fastapi.sse import EventSourceResponse, ServerSentEvent

from app import app
from users import User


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
