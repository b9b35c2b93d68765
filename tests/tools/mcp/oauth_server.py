"""An OAuth 2.1 authorization server that checks PKCE and rotates refresh tokens, in front of an MCP server."""

import base64
import hashlib
import json
import secrets
from urllib.parse import parse_qsl, urlencode

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from tests.tools.mcp import sdk_server


class Guarded:
    def __init__(self, origin):
        self.origin = origin
        self.registers = True
        self.denies = False
        self.clients = {}  # id to redirect URIs
        self.access, self.refresh = {}, {}  # token to scopes
        self.grants = []  # the type of each token request that succeeded
        self._codes = {}
        self._inner = sdk_server.build().streamable_http_app()

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            request = Request(scope, receive)
            if response := self._guard(request) if request.url.path == "/mcp" else await self._serve(request):
                return await response(scope, receive, send)
        return await self._inner(scope, receive, send)

    def _guard(self, request):
        scopes = self.access.get(request.headers.get("authorization", "").removeprefix("Bearer "))
        challenge = f'Bearer resource_metadata="{self.origin}/about"'
        if scopes is None:
            return Response(status_code=401, headers={"WWW-Authenticate": f'{challenge}, scope="read"'})
        if request.headers.get("mcp-name") == "grow" and "write" not in scopes:
            more = f'{challenge}, error="insufficient_scope", scope="write"'
            return Response(status_code=403, headers={"WWW-Authenticate": more})
        return None

    async def _serve(self, request):
        body = (await request.body()).decode()
        match request.url.path:
            case "/about":
                return JSONResponse({"resource": f"{self.origin}/mcp", "authorization_servers": [self.origin]})
            case "/.well-known/oauth-authorization-server":
                paths = ["authorization", "token", "revocation", *(["registration"] if self.registers else [])]
                endpoints = {f"{name}_endpoint": f"{self.origin}/{name}" for name in paths}
                return JSONResponse({"issuer": self.origin, "code_challenge_methods_supported": ["S256"], **endpoints})
            case "/registration":
                self.clients[client := secrets.token_hex(4)] = json.loads(body)["redirect_uris"]
                return JSONResponse({**json.loads(body), "client_id": client}, 201)
            case "/authorization":
                return self._authorize(dict(request.query_params))
            case "/token":
                return self._token(dict(parse_qsl(body)))
            case "/revocation":
                for tokens in (self.access, self.refresh):
                    tokens.pop(dict(parse_qsl(body))["token"], None)
                return Response()
        return Response(status_code=404)

    def _authorize(self, query):
        if query["redirect_uri"] not in self.clients[query["client_id"]] or query["code_challenge_method"] != "S256":
            return Response(status_code=400)
        self._codes[code := secrets.token_hex(8)] = query
        answer = {"error": "access_denied"} if self.denies else {"code": code}
        return RedirectResponse(f"{query['redirect_uri']}?{urlencode({**answer, 'state': query['state']})}", 302)

    def _token(self, form):
        scopes = None
        if form["grant_type"] == "refresh_token":
            scopes = self.refresh.pop(form["refresh_token"], None)
        elif query := self._codes.pop(form["code"], None):
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
            scopes = query["scope"].split() if proof.decode() == query["code_challenge"] else None
        if scopes is None or form["resource"] != f"{self.origin}/mcp":
            return JSONResponse({"error": "invalid_grant"}, 400)
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        self.access[access] = self.refresh[refresh] = scopes
        self.grants.append(form["grant_type"])
        return JSONResponse(
            {"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600}
        )
