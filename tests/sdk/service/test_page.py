import base64
import logging
import shutil
import subprocess
import threading
from dataclasses import replace
from datetime import datetime
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from edgecap import Captioner
from edgecap.builtin import DEMO_CLIP
from edgecap.runtime.events.regions import Regions
from edgecap.service.config import CameraConfig, Config, read_config

MARKUP = "<img src=x onerror=document.title='run'><b>bold"
DROP = """([name, encoded]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.from(atob(encoded), c => c.charCodeAt())], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""
LOAD = """url => new Promise(done => {
    Object.assign(new Image(), {src: url, onload: () => done(true), onerror: () => done(false)});
})"""

expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    page = browser.new_page()
    page.set_default_timeout(120_000)
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors


def upload(page, *files):
    page.set_input_files("#file", files)
    expect(page.locator("#uploads h3")).to_have_text([file.name for file in files])
    expect(page.locator("#cancel")).to_be_hidden()


def test_a_clicked_event_shows_its_own_scene_whatever_the_file(page, client, tmp_path, photos):
    late, unplayable, cut = tmp_path / "late.mkv", tmp_path / "old.avi", tmp_path / "cut.mkv"
    small = "-vf fps=30000/1001,scale=160:-2 -preset ultrafast -output_ts_offset 100"
    convert = ["ffmpeg", "-v", "error", "-i", DEMO_CLIP, *small.split(), late]
    subprocess.run([*convert, "-c", "copy", unplayable], check=True)
    cut.write_bytes(late.read_bytes()[: late.stat().st_size // 4])
    urls, video, rows = [], page.locator("#video"), page.locator("#uploads .row")
    page.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
    page.goto(str(client.base_url))
    expect(page.locator("#drop")).to_be_visible()

    page.evaluate(DROP, [late.name, base64.b64encode(late.read_bytes()).decode()])
    expect(page.locator("#uploads [role=status]")).to_contain_text("done")
    events = list(client.hub.captioner.timeline(late))
    expect(rows).to_contain_text([event.text for event in events])
    expect(video).to_be_visible()
    for number, event in list(enumerate(events))[::-1]:
        rows.nth(number).click()
        expect(video).to_have_js_property("seeking", False)
        assert 0 < video.evaluate("video => video.currentTime") - 100 - event.start < 0.1
        expect(page.locator(".row[aria-current=true]")).to_contain_text([event.text])

    video.evaluate("video => video.play()")
    upload(page, photos / "rocket.jpg", unplayable, cut)
    expect(video).to_have_js_property("paused", True)
    expect(page.locator("article").last.locator(".warning")).to_contain_text("cut short")
    rows.nth(2).click()
    expect(page.locator("#viewer-note")).to_contain_text("cannot play old.avi")
    expect(page.locator("#still")).to_be_visible()
    expect(page.locator("#still")).to_have_attribute(
        "src", rows.nth(2).locator("img").get_attribute("src")
    )
    assert all(url.startswith((str(client.base_url), "data:")) for url in urls)


def test_a_dropped_folder_shows_progress_and_can_be_cancelled(page, serving, photos, tmp_path):
    release = threading.Event()

    class Slow(Captioner):
        def timeline(self, *arguments, **options):
            logging.getLogger("edgecap.test").warning(MARKUP)
            yield from (replace(e, text=MARKUP) for e in super().timeline(*arguments, **options))
            release.wait(120)

    (tmp_path / "inner").mkdir()
    (tmp_path / "<b>1.mp4").write_text("words")
    for name in ("inner/2.jpg", "inner/3.jpg", ".hidden.jpg"):
        shutil.copy(photos / "rocket.jpg", tmp_path / name)
    with serving(Slow()) as client:
        page.goto(str(client.base_url))
        expect(page.locator("#drop")).to_be_visible()
        drag = {
            "x": 300,
            "y": 300,
            "data": {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1},
        }
        session = page.context.new_cdp_session(page)
        for step in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", drag | {"type": step})
        expect(page.locator("#uploads .row")).to_contain_text([MARKUP])
        expect(page.locator("progress").nth(1)).not_to_have_js_property("value", 0)
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator("#uploads [role=status]")).to_have_text(
            ["failed", "cancelled", "cancelled"]
        )
        release.set()
    cards = page.locator("article")
    expect(cards).to_contain_text(["<b>1.mp4: not a video", "stops short", "3.jpg"])
    expect(cards.nth(1).locator(".warning")).to_contain_text(MARKUP)
    assert page.locator("b").count() == 0


def test_the_token_opens_the_cameras_and_a_drawn_zone_is_a_valid_file(
    page, serving, photos, tmp_path
):
    regions = Regions.parse({MARKUP: [0, 0, 0.5, 0.25]})
    camera = CameraConfig(f'{MARKUP}"\\', str(photos / "astronaut.png"), regions)
    with serving(config=Config(cameras=(camera,)), token="sesame") as client:
        page.goto(str(client.base_url))
        expect(page.locator("#login")).to_contain_text("EDGECAP_TOKEN")
        page.get_by_label("Token", exact=True).fill("wrong")
        page.keyboard.press("Enter")
        expect(page.locator("#refused")).to_contain_text("not the server's token")
        expect(page.get_by_label("Token", exact=True)).to_have_value("")
        page.keyboard.type("sesame\n")
        expect(page.locator("#cameras .sentence")).not_to_be_empty()
        expect(page.locator("#cameras .zone")).to_have_count(1)
        expect(page.locator("#feed img").first).not_to_have_js_property("naturalWidth", 0)

        def drawn():
            (tmp_path / "a.toml").write_text(page.input_value("#lines") + "\nsource = 0")
            (read,) = read_config(tmp_path / "a.toml").cameras
            assert read.name == camera.name
            return read.regions

        page.locator("#cameras button").press("Enter")
        expect(page.locator("#canvas .zone")).to_have_count(1)
        for key in ["Enter", "ArrowRight", "ArrowRight", "Enter", "ArrowUp", "Enter"]:
            page.locator("#canvas").press(key)
        page.get_by_label("Zone's name").fill("front step")
        assert drawn().zones == {
            **regions.zones,
            "front step": ((0.5, 0.5), (0.6, 0.5), (0.6, 0.45)),
        }
        box = page.locator("#canvas").bounding_box()  # the square picture is in its middle
        x, y, side = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, box["height"]
        page.mouse.move(x - side / 4, y)
        page.mouse.down()
        page.mouse.move(x + side * 0.6, y + side / 4)
        page.mouse.up()
        page.select_option("#kind", "ignore")
        assert drawn().ignore == Regions.parse(ignore=[[0.25, 0.5, 1, 0.75]]).ignore
        assert "sesame" not in page.url and page.locator("b").count() == 0
    expect(page.locator("#trouble")).to_contain_text("does not answer")
    expect(page.locator(".state")).to_have_text("unknown")


@pytest.mark.parametrize("remember", [False, True])
def test_the_token_outlasts_its_tab_only_if_asked_and_can_be_forgotten(page, serving, remember):
    with serving(token="sesame") as client:
        page.goto(str(client.base_url))
        page.get_by_label("Remember").set_checked(remember)
        page.fill("#token", "sesame")
        page.keyboard.press("Enter")
        expect(page.locator("#main")).to_be_visible()
        assert ("sesame" in str(page.context.storage_state())) == remember
        page.reload()
        page.get_by_role("button", name="Forget the token").click()
        expect(page.locator("#login")).to_be_visible()
        assert "sesame" not in str(page.context.storage_state())


def test_the_feed_goes_by_day_and_the_address_keeps_the_search(page, serving, seen, tmp_path):
    cameras = CameraConfig("porch", "absent.mp4"), CameraConfig(MARKUP, "absent.mp4")
    rows, noon = page.locator("#feed .row"), datetime.now().replace(hour=12).timestamp()
    with serving(config=Config(history=tmp_path, keep_days=7, cameras=cameras)) as client:

        def show(*labels, **more):
            caption = seen(*labels, **more)
            client.hub.record(client.hub.cameras[caption.camera].sighting(caption))

        for number in range(42):
            show("car", text="a car", at=noon - 3 * 86400 + number)
        show("dog", text=f"a dog {MARKUP}", camera=MARKUP, at=noon - 2 * 86400)
        page.set_viewport_size({"width": 360, "height": 700})
        page.goto(str(client.base_url))
        expect(page.locator("#kept")).to_contain_text("7 days")
        expect(page.locator(".outage")).to_have_count(2)
        expect(page.locator(".day")).to_have_count(3)
        page.get_by_role("button", name="Show more").click()
        expect(rows).to_have_count(43)
        rows.first.focus()
        show("dog", text="a dog in the snow")
        expect(rows).to_have_count(44)
        page.keyboard.press("Enter")  # the focus has stayed where it was
        expect(page.locator("#event")).to_contain_text(f"a dog {MARKUP}")
        expect(page.locator("#event .box")).to_have_count(1)
        page.keyboard.press("Escape")
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        page.get_by_label("Search events").fill("dogs")
        page.keyboard.press("Enter")
        expect(rows).to_have_count(2)
        page.select_option("[name=camera]", "porch")
        page.reload()
        expect(rows).to_contain_text(["a dog in the snow"])
        expect(page.get_by_label("Search events")).to_have_value("dogs")
        page.go_back()
        expect(rows).to_have_count(2)
        page.evaluate("navigate({since: 'whenever'})")
        expect(page.locator("#found")).to_contain_text("give a time")
        expect(rows).to_have_count(0)
        day = datetime.fromtimestamp(noon - 2 * 86400).date()
        page.goto(f"{client.base_url}?since={day}&until={day}")
        expect(rows).to_contain_text([MARKUP])
        assert rows.count() == 1 and page.locator("b").count() == 0


def test_another_page_cannot_see_the_camera(page, serving, photos, tmp_path, eventually):
    config = Config(cameras=(CameraConfig("porch", str(photos / "rocket.jpg")),))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with serving(config=config) as client, ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        picture = str(client.base_url.join("/camera.jpg"))
        eventually(lambda: client.get(picture).status_code == 200)
        (tmp_path / "index.html").write_text(f'<iframe src="{client.base_url}"></iframe>')
        page.goto(f"http://127.0.0.1:{other.server_port}")
        assert not page.evaluate(LOAD, picture)
        assert not page.evaluate("url => fetch(url).then(() => true, () => false)", picture)
        assert page.frames[1].locator("#camera").count() == 0
        other.shutdown()
