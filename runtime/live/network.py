"""Whatever is at a URL: a live stream, a recording, MJPEG, or one picture for each request."""

import errno
import io
import re
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from time import monotonic, sleep

import av
from av.container import InputContainer

from edgecap.errors import EdgecapError
from edgecap.runtime.live import timeouts
from edgecap.runtime.live.certificates import TLS_PORTS, tls_options
from edgecap.runtime.live.download import Download, Fetch, fetch_part
from edgecap.runtime.live.losses import RTP_OPTIONS, noticing_losses
from edgecap.runtime.live.mjpeg import play_pictures
from edgecap.runtime.live.pacing import Player
from edgecap.runtime.live.playing import play
from edgecap.runtime.live.shots import PasswordError, SetupError, Shot, Shots
from edgecap.runtime.media.containers import MAX_PIXELS, Upload, open_input
from edgecap.runtime.media.photos import read_photo

_POLL = 1.0  # seconds between requests for a snapshot
_SNAPSHOT_SIZE = 1080  # pixels; small subjects are cut out of it
_SNAPSHOT_BYTES = 32 << 20
_PREAMBLE_BYTES = 1 << 16  # of text before a stream's first picture
_REFUSED = av.HTTPUnauthorizedError, av.HTTPForbiddenError

_TEXT = re.compile(rb"[\s -~]*")
_PLAYLIST = re.compile(rb"(\xef\xbb\xbf)?\s*#EXTM3U")
_PHOTO = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|BM", re.S)
_PICTURES = re.compile(rb"[\s -~]*(\xff\xd8\xff|\x89PNG|content-type: *image/)|\s*--", re.I)

_RTSP_OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # UDP loses the picture at each lost packet
    "allowed_media_types": "video",
    **RTP_OPTIONS,
}
_STREAM_OPTIONS = {
    "analyzeduration": "500000",  # microseconds; FFmpeg would study the stream for 5 s
    "fpsprobesize": "0",  # or for 20 frames
}
# FFmpeg 9 verifies the certificates of HLS segments, but does not pass them the authorities.
_VERIFIES_SEGMENTS = av.library_versions["libavformat"][0] >= 63
_FETCHED_HLS_OPTIONS = {"http_persistent": "0", "http_multiple": "0"}


def read_url(url: str, player: Player) -> Shots:
    """Read one connection, or poll a snapshot for as long as it answers."""
    scheme, _, rest = url.partition(":")
    scheme = scheme.lower()
    url = f"{scheme}:{rest}"
    with ExitStack() as stack:
        options = stack.enter_context(tls_options(url)) if scheme in TLS_PORTS else {}
        try:
            if scheme in ("rtsp", "rtsps", "rtp"):
                options |= RTP_OPTIONS if scheme == "rtp" else _RTSP_OPTIONS
                with noticing_losses() as lost, _open(url, options) as container:
                    return (yield from play(container, player, lost=lost))
            try:
                reply = Download(url, options)
            except av.FFmpegError as error:
                if scheme != "http" or error.errno != errno.EIO:
                    raise
                options = stack.enter_context(tls_options(url))  # it may have led to https
                reply = Download(url, options)
            return (yield from _poll(reply, url, options, player))
        except av.FFmpegError as error:
            failure = _explain(error)
    # Raised out here so that FFmpeg's error, which quotes the password, is not chained to it.
    raise failure


def _explain(error: av.FFmpegError) -> EdgecapError:
    if isinstance(error, _REFUSED):
        return PasswordError("the user or password was refused; write any @ / ? # in them as %XX")
    if isinstance(error, av.ProtocolNotFoundError):
        return SetupError("unknown kind of address; use rtsp://, rtmp://, http:// or https://")
    if isinstance(error, av.ExitError):
        return EdgecapError("nothing arrived in time; check the camera and the network")
    return EdgecapError(f"{error.strerror}; check the address, and that the camera is on")


def _open(
    source: str | Download, options: Mapping[str, str], fetch: Fetch | None = None
) -> InputContainer:
    timeout = (timeouts.OPEN, timeouts.READ) if isinstance(source, str) else None
    began, options = monotonic(), {**_STREAM_OPTIONS, **options}
    try:
        return open_input(source, container_options=options, timeout=timeout, io_open=fetch)
    except av.InvalidDataError:  # also what RTSP calls a greeting that timed out
        if monotonic() - began < timeouts.OPEN:
            raise
        raise av.ExitError(errno.ETIMEDOUT, "timed out") from None


def _poll(first: Download, url: str, options: Mapping[str, str], player: Player) -> Shots:
    """Ask again for as long as each reply is one picture. A few may fail, as busy cameras' do."""
    if not (yield from _read_reply(first, url, options, player)):
        return
    asked = pictured = monotonic()
    while True:
        sleep(max(asked + _POLL - monotonic(), 0))
        asked = monotonic()
        try:
            if not (yield from _read_reply(Download(url, options), url, options, player)):
                return
            pictured = monotonic()
        except (av.FFmpegError, EdgecapError) as error:
            if isinstance(error, _REFUSED) or monotonic() - pictured > timeouts.RECOVERY:
                raise
            yield Shot(None)


def _read_reply(
    reply: Download, url: str, options: Mapping[str, str], player: Player
) -> Generator[Shot, None, bool]:
    """Play a reply. Return True if it was a single picture, and False if a recording."""
    with closing(reply):
        reply.deadline = monotonic() + timeouts.OPEN
        head, before = reply.peek(), b""
        while head != before and _undecided(head):
            head, before = reply.peek(), head
        playlist = _PLAYLIST.match(head)
        if _PHOTO.match(head) and 0 < reply.size < _SNAPSHOT_BYTES:
            file = Upload("the snapshot", io.BytesIO(b"".join(iter(reply.read, b""))))
            reply.check()
            if photo := read_photo(file, _SNAPSHOT_SIZE, MAX_PIXELS):
                if photo[1]:
                    raise EdgecapError("the snapshot is cut short; check the network")
                yield Shot(photo[0])
                return True
        elif _PICTURES.match(head):
            return (yield from play_pictures(reply, player))
        elif _TEXT.fullmatch(head) and not playlist:
            if isinstance(reply.failure, av.ExitError):
                raise reply.failure
            raise EdgecapError("the reply is empty or a web page; give the URL of the video itself")
        elif not (reply.size or playlist):
            with _open(reply, {}) as container:
                yield from play(container, player, reply)
            return False
    # FFmpeg fetches these itself, to seek in a file or to follow a playlist.
    fetch = None
    if playlist and options and _VERIFIES_SEGMENTS:
        fetch, options = partial(fetch_part, options), _FETCHED_HLS_OPTIONS
    with _open(url, options, fetch) as container:
        yield from play(container, player, whole=not playlist)
    return False


def _undecided(head: bytes) -> bool:
    if len(head) >= _PREAMBLE_BYTES or _PLAYLIST.match(head) or _PICTURES.match(head):
        return False
    return _TEXT.fullmatch(head[:-12]) is not None  # the longest signature may be incomplete
