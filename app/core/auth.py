"""Bearer-key authentication and role checks. No caller can obtain a role whose key is unset."""

import hashlib
import hmac
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from item2vec.app.core.settings import ServeSettings
from item2vec.index.core.errors import Item2VecError

RoleSet = frozenset[str]
NO_ROLES: RoleSet = frozenset()
_BEARER_SCHEME = HTTPBearer(
    auto_error=False, description="ITEM2VEC_API_KEY, ITEM2VEC_MONITOR_KEY or ITEM2VEC_ADMIN_KEY."
)


class AuthenticationError(Item2VecError):
    http_status = 401


class Authenticator:
    def __init__(self, settings: ServeSettings) -> None:
        grants = [
            (settings.api_key, {"api"}),
            (settings.monitor_key, {"monitor"}),
            (settings.admin_key, {"api", "monitor", "admin"}),
        ]
        keys = [(key.get_secret_value().strip().encode(), roles) for key, roles in grants if key]
        self._grants = [(hashlib.sha256(key).digest(), roles) for key, roles in keys if key]

    def resolve_roles(self, authorization: bytes | None) -> RoleSet:
        """Return the roles that an `Authorization` header grants, or `NO_ROLES` if it has no bearer key.

        Raises `AuthenticationError` for an invalid key. Digests are compared in constant time, so that timing does not
        reveal even a key's length.
        """
        scheme, _, key = (authorization or b"").partition(b" ")
        if scheme.lower() != b"bearer":  # ignore other schemes, such as a staging site's Basic authentication
            return NO_ROLES
        digest = hashlib.sha256(key.strip()).digest()
        roles = NO_ROLES.union(
            *(roles for key_digest, roles in self._grants if hmac.compare_digest(digest, key_digest))
        )
        if not roles:
            raise AuthenticationError("The bearer key is invalid. Send a valid key, or none.", "Authorization")
        return roles


def require_role(role: str, roles: RoleSet, field: str = "Authorization") -> None:
    """Raise `AuthenticationError`, naming the request's `field`, unless `role` is in `roles`."""
    if role not in roles:
        variable = f"ITEM2VEC_{role.upper()}_KEY"
        raise AuthenticationError(f"This request requires {variable}, sent as `Authorization: Bearer KEY`.", field)


async def _resolve_caller_roles(request: Request) -> RoleSet:
    header = request.headers.get("authorization")
    authenticator: Authenticator = request.app.service.authenticator
    return authenticator.resolve_roles(header.encode("latin-1") if header else None)


CallerRoles = Annotated[RoleSet, Depends(_resolve_caller_roles)]
OPTIONAL_AUTH_OPENAPI: dict[str, Any] = {"security": [{}, {"HTTPBearer": []}]}


def make_role_dependency(role: str) -> Any:
    """Return a FastAPI dependency that rejects callers without `role`."""

    async def check_role(roles: CallerRoles, _: Annotated[Any, Depends(_BEARER_SCHEME)]) -> None:
        require_role(role, roles)

    return Depends(check_role)
