"""Render the demo clip: a slow zoom into each of three photographs that scikit-image ships.

Usage: python scripts/render_demo.py sdk/assets/demo.mp4
NOTICE credits the photographs. No model is trained or tuned on them.
"""

import sys

import av
from PIL import Image, ImageOps
from skimage import data

SCENES = ("chelsea", "coffee", "astronaut")  # scikit-image's names for the photographs
SCENE_SECONDS = 3
WIDTH, HEIGHT, FPS = 480, 360, 15
ZOOM = 0.05  # share of each side cut off by the end of a scene


def main(out: str) -> None:
    frames = SCENE_SECONDS * FPS
    with av.open(out, "w") as container:
        stream = container.add_stream("libx264", FPS, {"crf": "26", "g": str(FPS)})
        stream.codec_context.width, stream.codec_context.height = WIDTH, HEIGHT
        for name in SCENES:
            photo = Image.fromarray(getattr(data, name)())
            photo = ImageOps.fit(photo, (WIDTH, HEIGHT), centering=(0.5, 0))
            for index in range(frames):
                cut = ZOOM * index / frames
                box = (cut * WIDTH, cut * HEIGHT, (1 - cut) * WIDTH, (1 - cut) * HEIGHT)
                picture = photo.resize((WIDTH, HEIGHT), box=box)
                container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
