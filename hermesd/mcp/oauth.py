"""OAuth 2.1. The command line signs in; the daemon only uses and refreshes the tokens, and never opens a browser."""

import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from shlex import quote
from urllib.parse import urlsplit

from mcp.client import oauth

from hermesd.core.config import McpServerConfig
from hermesd.core.text import one_line
from hermesd.mcp.definitions import Failure, Launch

_UNHEARD_REDIRECT = "http://127.0.0.1:47311/{issuer_hash}/callback"


def applies(config: McpServerConfig) -> bool:
    """Says whether OAuth is used: only over HTTP, and only where the user has given no credentials."""
    own = "authorization" in map(str.lower, config.headers) or "@" in urlsplit(config.url or "").netloc
    return bool(config.url) and not own


def auth_for(launch: Launch, home: Path) -> oauth.UserAuth:
    """Opens a server's tokens. They are kept by URL, in a private file that the daemon and the command line share."""
    url, own = launch.config.url or "", launch.config.oauth
    try:
        if own.client_id and not own.issuer:
            raise ValueError("`client_id` needs `issuer`, the authorization server that it is registered with")
        client = None
        if own.client_id and own.issuer:
            client = oauth.RegisteredClient(issuer=own.issuer, client_id=own.client_id, client_secret=own.client_secret)
        settings = oauth.ServerSettings(
            client=client,
            issuer=own.issuer,
            scopes=own.scopes,
            redirect_uri=own.redirect_uri,
            allow_fixed_redirect_uri=bool(own.issuer),  # With one issuer, no other's code can be mistaken for its.
        )
        store = oauth.FileOAuthStore(home / "mcp", encryption_key=None)
        return oauth.OAuthApp("hermesd", store=store, server_settings={url: settings}).auth(url, user_id="local")
    except (ValueError, oauth.OAuthError) as error:
        raise Failure(f"has OAuth settings that cannot be used: {one_line(str(error), 300)}.") from None


async def sign_in(auth: oauth.UserAuth, scopes: Sequence[str], paste: Callable[[str], str] | None) -> None:
    """Signs in with this machine's browser, or with `paste`, which shows an address and returns where that led."""
    more = {"error": "insufficient_scope", "scope": " ".join(scopes)}
    challenge = oauth.Challenge(server_url=auth.server_url, params=more) if scopes else None
    if paste is None:
        await oauth.authorize_in_browser(auth, challenge)
    else:
        session, redirect_uri = secrets.token_hex(16), (await auth.get_settings()).redirect_uri or _UNHEARD_REDIRECT
        request = await auth.start_authorization(challenge, session_id=session, redirect_uri=redirect_uri)
        await auth.finish_authorization(paste(request.url), session_id=session)


def explain(error: oauth.OAuthError, launch: Launch) -> str:
    if isinstance(error, oauth.PreRegistrationRequiredError):
        return (
            f"does not let clients register themselves. Register one with {error.issuer}, then set `issuer`, "
            f"`client_id` and `redirect_uri` under [mcp_servers.{launch.name}.oauth] in config.toml."
        )
    if not isinstance(error, oauth.AuthorizationRequiredError):
        detail = f" ({one_line(error.description, 200)})" if error.description else ""
        return f"could not be signed in to: {one_line(str(error), 300).rstrip('.')}{detail}."
    if error.reason == "insufficient_scope" and error.challenge:
        scopes = "".join(f" --scope {quote(scope)}" for scope in error.challenge.scopes)
        return f"needs more rights for this. In a terminal, run `hermesd mcp login {launch.login}{scopes}`."
    return f"needs you to sign in. In a terminal, run `hermesd mcp login {launch.login}`."
