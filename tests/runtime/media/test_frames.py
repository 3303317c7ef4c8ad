import av
import cv2
import pytest
from skimage import data

from edgecap import EdgecapError
from edgecap.runtime.media.frames import check_frame


@pytest.mark.parametrize("shape", [(704, 576), (360, 640), (512, 512)])
def test_yuv_of_any_shape_is_told_from_grey(shape):
    photo = cv2.resize(data.astronaut(), shape)
    yuv = cv2.cvtColor(photo, cv2.COLOR_RGB2YUV_I420)
    with pytest.raises(EdgecapError, match="looks like NV12"):
        check_frame(yuv, "bgr")
    check_frame(cv2.resize(data.brick(), yuv.shape[::-1]), "bgr")


def test_what_holds_no_pixels_is_refused():
    with pytest.raises(EdgecapError, match="tobytes"):
        check_frame(cv2.imencode(".jpg", data.brick())[1].reshape(-1, 1), "bgr")
    with pytest.raises(EdgecapError, match="no picture"):
        check_frame(av.VideoFrame(), "bgr")
