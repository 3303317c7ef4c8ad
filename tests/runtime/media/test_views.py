import av
import numpy as np
import pytest
from skimage import data

from edgecap.runtime.media.resizing import Resizer, upright
from edgecap.runtime.media.views import View

PHOTO = data.coffee()[::2, ::2][:192, :288]


@pytest.mark.parametrize(
    "turn", [{"degrees": 0}, {"degrees": 90}, {"degrees": 180}, {"degrees": 270, "hflip": True}]
)
def test_a_part_of_a_turned_frame_is_that_part_of_what_a_player_shows(tmp_path, turn):
    with av.open(tmp_path / "turned.mp4", "w") as container:
        stream = container.add_stream("libx264", 10, {"preset": "ultrafast", "crf": "10"})
        stream.codec_context.height, stream.codec_context.width = PHOTO.shape[:2]
        stream.set_display_rotation(**turn)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(PHOTO, "rgb24")) + stream.encode())
    with av.open(tmp_path / "turned.mp4") as container:
        frame = next(container.decode(video=0))
    shown = upright(PHOTO, frame)
    ours, plain = View(frame), View(shown, "rgb")
    assert ours.shape == shown.shape[1::-1]
    for box in (0.25, 0.5, 0.75, 1), (-0.25, 0.25, 0.5, 0.75):
        parts = [view.square(Resizer(48), box).astype(int) for view in (ours, plain)]
        assert np.abs(parts[0] - parts[1]).mean() < 5
    greys = [view.grey(Resizer(0), (24, 16)).ravel() for view in (ours, plain)]
    assert np.corrcoef(greys)[0, 1] > 0.95
