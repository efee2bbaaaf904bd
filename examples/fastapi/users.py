"""Stands in for your login. The relay needs only /auth."""

import math
import secrets
import time
from typing import Annotated
from urllib.parse import quote

import jwt
from fastapi import APIRouter, Depends, Header, HTTPException, Response
from fastapi.responses import PlainTextResponse

KEY = secrets.token_bytes(32)
TOKEN_SECONDS = 2  # so short that every answer outlasts its token
router = APIRouter()
signed_in: set[str] = set()


async def current_user(authorization: Annotated[str, Header()] = "") -> str:
    try:
        user: str = jwt.decode(authorization.removeprefix("Bearer "), KEY, algorithms=["HS256"])["sub"]
    except jwt.InvalidTokenError:
        user = ""
    if user not in signed_in:
        raise HTTPException(401, headers={"WWW-Authenticate": "Bearer"})
    return user


User = Annotated[str, Depends(current_user)]


@router.get("/auth")
async def auth(user: User) -> Response:
    return Response(headers={"X-User": quote(user)})  # a header cannot hold every name as it is


@router.post("/login/{user}", response_class=PlainTextResponse)
async def login(user: str) -> str:
    """Asks for no password, so this is for your own machine only."""
    signed_in.add(user)
    return jwt.encode({"sub": user, "exp": math.ceil(time.time()) + TOKEN_SECONDS}, KEY)


@router.post("/logout")
async def logout(user: User) -> None:
    signed_in.discard(user)
