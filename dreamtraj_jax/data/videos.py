"""Reading and writing videos with PyAV. Frames are RGB, uint8 (H, W, 3)."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from dreamtraj_jax.data.errors import InputError, reading
from dreamtraj_jax.data.files import replacing


def describe_video(path: Path) -> tuple[np.ndarray, tuple[int, int]]:
    """The time of each frame in seconds from the first, and the upright width and height. Only one is decoded."""
    import av

    with reading(path, "a video"), av.open(path) as container:
        stream = container.streams.video[0]
        stamps = sorted(p.pts for p in container.demux(stream) if p.pts is not None and not p.is_discard)
        times = (np.array(stamps) - stamps[0]) * float(stream.time_base or 0)
    return times, next(read_video(path, [0])).shape[1::-1]


def read_video(path: Path, wanted: Sequence[int]) -> Iterator[np.ndarray]:
    """The frames with these ascending indices, upright as a player shows them."""
    import av

    left = list(wanted)[::-1]
    with reading(path, "a video"), av.open(path) as container:
        for index, frame in enumerate(container.decode(video=0)):
            if not left:
                return
            if index == left[-1]:
                left.pop()
                yield np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))
    if left:
        raise InputError(f"{path} ends before frame {left[-1]}")


@contextlib.contextmanager
def video_writer(path: Path, rate_hz: float, lossless: bool = False) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that adds a frame. The H.264 file appears when the block ends well."""
    import av

    options = {"preset": "ultrafast", "threads": "1", **({"qp": "0"} if lossless else {"crf": "18"})}
    with replacing(path) as partial, av.open(partial, "w") as container:
        stream = container.add_stream(
            "libx264rgb" if lossless else "libx264", Fraction(rate_hz).limit_denominator(1001), options
        )
        assert isinstance(stream, av.VideoStream)

        def add(frame: np.ndarray) -> None:
            if not (codec := stream.codec_context).is_open:
                height, width = codec.height, codec.width = frame.shape[:2]
                codec.pix_fmt = "rgb24" if lossless else "yuv444p" if height % 2 or width % 2 else "yuv420p"
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))

        yield add
        container.mux(stream.encode())


def write_video(path: Path, frames: Iterable[np.ndarray], rate_hz: float, lossless: bool = False) -> None:
    with video_writer(path, rate_hz, lossless) as add:
        for frame in frames:
            add(frame)


def write_gif(path: Path, frames: Iterable[np.ndarray], rate_hz: float) -> None:
    first, *rest = map(Image.fromarray, frames)
    with replacing(path) as partial:
        first.save(partial, "GIF", save_all=True, append_images=rest, duration=1000 / rate_hz, loop=0)


def resized(frames: Iterable[np.ndarray], size: Sequence[int]) -> np.ndarray:
    """To a width and a height."""
    return np.array([Image.fromarray(frame).resize((size[0], size[1]), Image.Resampling.LANCZOS) for frame in frames])
