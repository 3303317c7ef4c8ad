"""The verdict and every held-out picture, as one HTML file that needs nothing else."""

import base64
import io
from pathlib import Path

import jinja2
from PIL import Image

from edgecap.adapt.judging import Judgement

_THUMBNAIL = (256, 192)


def render_report(judgement: Judgement, out: Path, facts: dict[str, str]) -> str:
    """Return the page. The examples' pictures are read from `out`."""

    def thumbnail(picture: str) -> str:
        with Image.open(out / picture) as image:
            image.thumbnail(_THUMBNAIL)
            image.convert("RGB").save(jpeg := io.BytesIO(), "JPEG", quality=80)
        return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()

    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parents[1] / "assets" / "adapt"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = pages.get_template("report.html")
    return page.render(judgement=judgement, facts=facts, thumbnail=thumbnail)
