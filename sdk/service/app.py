"""The routes, put together behind access control and the limits."""

import base64
import hashlib
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import HTMLResponse

from edgecap.service import chat, history_routes, uploads
from edgecap.service.access import Access
from edgecap.service.camera_routes import camera_routes
from edgecap.service.errors import Refusal, handle_errors
from edgecap.service.hub import Hub
from edgecap.service.limits import CHAT, SEARCHES, UPLOADS, Admission, Limits

_ASSETS = Path(__file__).parents[1] / "assets" / "service"
_SCRIPTS = ("common", "cameras", "zones", "events", "uploads", "main")


def create_app(
    hub: Hub,
    *,
    token: str | None = None,
    chat_limits: Limits = CHAT,
    upload_limits: Limits = UPLOADS,
) -> FastAPI:
    """Return the ASGI application. Without a token it must only be served on loopback."""
    app = FastAPI(
        title="edgecap",
        version="1",  # of the interface
        description="A server started with a token needs `Authorization: Bearer TOKEN`.",
        responses={"default": {"model": Refusal, "description": "A refusal"}},
        docs_url=None,  # FastAPI's two viewers load their scripts from elsewhere
        redoc_url=None,
    )
    handle_errors(app)
    app.include_router(chat.chat_routes(hub.captioner))
    app.include_router(uploads.upload_routes(hub.captioner, upload_limits.queue))
    app.include_router(camera_routes(hub))
    app.include_router(history_routes.history_routes(hub))
    # Separate queues, so that long videos cannot crowd out a camera app. The last added runs first.
    app.add_middleware(Admission, [chat.PATH], chat_limits)
    app.add_middleware(Admission, uploads.PATHS, upload_limits)
    app.add_middleware(Admission, [history_routes.PATH], SEARCHES)
    app.add_middleware(Access, token)

    html, policy = _page()

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(html, headers={"Content-Security-Policy": policy})

    return app


def _page() -> tuple[str, str]:
    """Return the page in one piece, and its policy.

    That lets it run its own script alone, reach this server alone, and be framed by nobody.
    """
    html, style = ((_ASSETS / name).read_text("utf-8") for name in ("page.html", "page.css"))
    script = "\n".join((_ASSETS / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline';"
        " connect-src 'self'; img-src blob: data:; media-src blob:; form-action 'none';"
        " frame-ancestors 'none'"
    )
    return html.replace("/* style */", style).replace("/* script */", script), policy
