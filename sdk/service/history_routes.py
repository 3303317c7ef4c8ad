"""What has happened."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Path, Query, Response

from edgecap.service.history import events, outages
from edgecap.service.history.events import Filter
from edgecap.service.history.search import MAX_RESULTS, search
from edgecap.service.hub import Hub
from edgecap.service.replies import JPEG, AnyText, Jpeg

PATH = "/events"

_MAX_OFFSET = 10_000
_TIME = Query(description="Such as 2027-01-31, 2027-01-31T18:30:00+01:00, 2h or 7d.")


async def _filter(
    camera: str | None = None,
    label: Annotated[str | None, Query(alias="object", description="A label or family.")] = None,
    since: Annotated[str | None, _TIME] = None,
    until: Annotated[str | None, _TIME] = None,
) -> Filter:
    return Filter.parse(camera, label, since, until)


def history_routes(hub: Hub) -> APIRouter:
    """Return the routes. Searches take turns, which bounds their memory and spares the cameras."""
    router = APIRouter(default_response_class=AnyText)
    database, worker = hub.keeper.database, ThreadPoolExecutor(1)

    @router.get(PATH)
    async def find(
        wanted: Annotated[Filter, Depends(_filter)],
        q: str = "",
        limit: Annotated[int, Query(ge=1, le=MAX_RESULTS)] = 50,
        offset: Annotated[int, Query(ge=0, le=_MAX_OFFSET)] = 0,
    ) -> AnyText:
        """Events: newest first, or with `q` best first."""
        found = worker.submit(search, database, q, hub.meaning, wanted, limit, offset)
        return AnyText({"events": await asyncio.wrap_future(found)})

    @router.get("/events/{id}.jpg", response_class=Jpeg, responses=JPEG)
    def picture(event: Annotated[int, Path(alias="id", ge=0, lt=2**63)]) -> Response:
        """An event's picture."""
        with database.reading() as db:
            if not (jpeg := events.picture(db, event)):
                raise HTTPException(404, f"event {event} has no picture, or is no longer kept")
        return Jpeg(jpeg)

    @router.get("/outages")
    def gaps(wanted: Annotated[Filter, Depends(_filter)]) -> AnyText:
        """When a camera was lost, or with no camera the service was not running; newest first."""
        with database.reading() as db:
            return AnyText({"outages": outages.newest(db, wanted)})

    return router
