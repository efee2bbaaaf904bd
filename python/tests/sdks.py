"""Unchanged SDKs, each with its one added line. Calling one yields the pieces of an answer's text."""

import asyncio
import contextlib

import anthropic
import httpx
import httpx_sse
import ollama
import openai
from stitch_httpx import resuming

QUESTION = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}


def text_of(event):
    return event.delta.text if event.type == "content_block_delta" else ""


@contextlib.contextmanager
def sync_openai(url, headers, wrap=resuming):
    http_client = wrap(openai.DefaultHttpxClient())
    with openai.OpenAI(base_url=url + "/v1", api_key="key", default_headers=headers, http_client=http_client) as client:
        yield lambda: (chunk.choices[0].delta.content for chunk in client.chat.completions.create(**QUESTION))


@contextlib.contextmanager
def sync_anthropic(url, headers, wrap=resuming):
    http_client = wrap(anthropic.DefaultHttpxClient())
    with anthropic.Anthropic(base_url=url, api_key="key", default_headers=headers, http_client=http_client) as client:
        yield lambda: map(text_of, client.messages.create(max_tokens=9, **QUESTION))


@contextlib.contextmanager
def sync_httpx_sse(url, headers, wrap=resuming):
    def ask():
        with httpx_sse.connect_sse(client, "POST", "/events") as source:
            yield from (event.data for event in source.iter_sse())

    with wrap(httpx.Client(base_url=url, headers={"Authorization": "key", **headers}, timeout=None)) as client:
        yield ask


@contextlib.contextmanager
def sync_ollama(url, headers, wrap=resuming):
    client = ollama.Client(url, headers={"Authorization": "key", **headers})
    with wrap(client._client):
        yield lambda: (part.message.content for part in client.chat(**QUESTION))


@contextlib.contextmanager
def driven(ask, close):
    """Run an async SDK on one event loop, behind the interface of the sync ones."""
    loop = asyncio.new_event_loop()

    async def collect(pieces):
        async for piece in ask():
            pieces.append(piece)

    def ask_and_wait():
        pieces = []
        try:
            loop.run_until_complete(collect(pieces))
        finally:
            yield from pieces

    with contextlib.closing(loop):
        try:
            yield ask_and_wait
        finally:
            loop.run_until_complete(close())
            loop.run_until_complete(loop.shutdown_asyncgens())


def async_openai(url, headers, wrap=resuming):
    http_client = wrap(openai.DefaultAsyncHttpxClient())
    client = openai.AsyncOpenAI(base_url=url + "/v1", api_key="key", default_headers=headers, http_client=http_client)

    async def ask():
        async for chunk in await client.chat.completions.create(**QUESTION):
            yield chunk.choices[0].delta.content

    return driven(ask, client.close)


def async_anthropic(url, headers, wrap=resuming):
    http_client = wrap(anthropic.DefaultAsyncHttpxClient())
    client = anthropic.AsyncAnthropic(base_url=url, api_key="key", default_headers=headers, http_client=http_client)

    async def ask():
        async for event in await client.messages.create(max_tokens=9, **QUESTION):
            yield text_of(event)

    return driven(ask, client.close)


def async_httpx_sse(url, headers, wrap=resuming):
    client = wrap(httpx.AsyncClient(base_url=url, headers={"Authorization": "key", **headers}, timeout=None))

    async def ask():
        async with httpx_sse.aconnect_sse(client, "POST", "/events") as source:
            async for event in source.aiter_sse():
                yield event.data

    return driven(ask, client.aclose)


def async_ollama(url, headers, wrap=resuming):
    client = ollama.AsyncClient(url, headers={"Authorization": "key", **headers})
    wrap(client._client)

    async def ask():
        async for part in await client.chat(**QUESTION):
            yield part.message.content

    return driven(ask, client._client.aclose)


MODEL_SDKS = [sync_openai, async_openai, sync_anthropic, async_anthropic]
OTHER_SDKS = [sync_httpx_sse, async_httpx_sse, sync_ollama, async_ollama]
