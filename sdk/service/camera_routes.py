"""The cameras as they are now."""

from typing import Any

from fastapi import APIRouter, HTTPException, Response

from edgecap.service.alerts import labels_of_model
from edgecap.service.cameras import Camera
from edgecap.service.hub import Hub
from edgecap.service.replies import JPEG, AnyText, Jpeg


def camera_routes(hub: Hub) -> APIRouter:
    """Return the routes. Where a camera's name is left out, the first is meant."""
    router = APIRouter(default_response_class=AnyText)

    def find(name: str | None) -> Camera | None:
        if name is not None and name not in hub.cameras:
            raise HTTPException(404, f"there is no camera {name!r:.80}; see /cameras")
        return next((c for c in hub.cameras.values() if name in (None, c.name)), None)

    @router.get("/cameras")
    async def cameras() -> AnyText:
        """Each camera's state, counters, latest event, objects in view and regions."""
        return AnyText({"cameras": [camera.describe() for camera in hub.cameras.values()]})

    @router.get("/camera")
    async def camera(name: str | None = None) -> AnyText:
        """One of those, or null if the server has no camera."""
        return AnyText(found.describe() if (found := find(name)) else None)

    @router.get("/camera.jpg", response_class=Jpeg, responses=JPEG)
    def picture(name: str | None = None) -> Response:
        """A camera's newest picture, at most 640 pixels wide."""
        if not (jpeg := found.jpeg() if (found := find(name)) else None):
            message = "there is no picture; give --camera, or wait for it to connect"
            raise HTTPException(404, message)
        return Jpeg(jpeg)

    @router.get("/status")
    def status() -> AnyText:
        """The model, the history's size and limits, and whatever is wrong but for cameras."""
        facts: dict[str, Any] = {
            "model": hub.captioner.model.name,
            "labels": labels_of_model(hub.captioner),
            "searches_meaning": hub.meaning.available,
            "history": hub.keeper.summary(),
            "problems": hub.problems(),
        }
        return AnyText(facts)

    return router
