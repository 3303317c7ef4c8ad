"""Draw live boxes and captions on the frames of an OpenCV loop.

    python examples/opencv_loop.py 0                  # camera 0 in a window; q quits
    python examples/opencv_loop.py clip.mp4 out.mp4   # into a file, which needs no screen

A window needs opencv-python or apt's python3-opencv, not the headless package.
"""

import sys
import time

import cv2

from edgecap import Captioner, draw


def main(source: str, out: str | None = None) -> None:
    camera = cv2.VideoCapture(int(source) if source.isdecimal() else source)
    if not camera.isOpened():
        sys.exit("cannot open the source")
    fps = max(camera.get(cv2.CAP_PROP_FPS), 0) or 30
    is_file = camera.get(cv2.CAP_PROP_FRAME_COUNT) > 0
    writer = None
    with Captioner().stream(on_caption=lambda caption: print(caption.text)) as live:
        while (result := camera.read())[0]:
            frame = result[1]
            live.push(frame)  # returns at once, and the frame is ours to draw on
            draw(frame, live.latest, live.objects)
            if out:
                codec = cv2.VideoWriter.fourcc(*"mp4v")
                writer = writer or cv2.VideoWriter(out, codec, fps, frame.shape[1::-1])
                writer.write(frame)
            else:
                cv2.imshow("edgecap", frame)
                if cv2.waitKey(1) == ord("q"):
                    break
            if is_file:
                time.sleep(1 / fps)  # as a camera would
    if writer:
        writer.release()


if __name__ == "__main__":
    main(*sys.argv[1:] or ["0"])
