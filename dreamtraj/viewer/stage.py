"""The 3-D scene that both pages show, in the camera's frame: x right, y down, z forward."""

from __future__ import annotations

import contextlib
import html
import math
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import viser
from PIL import Image
from scipy.spatial.transform import Rotation

from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.poses import to_points

PREDICTED, TRUE, SAMPLES = (255, 210, 31), (255, 255, 255), (0, 170, 200)
_MOST_POINTS, _LONGEST_SIDE = 100_000, 1024


class Stage:
    """The camera, its picture and its depth. The picture stands behind the scene, so from the camera all lines up."""

    def __init__(self, server: viser.ViserServer) -> None:
        self.server, self._lock = server, threading.Lock()
        self._shown: list[Any] = []

    def add_status(self) -> None:
        self._status = self.server.gui.add_html("")

    def say(self, *lines: str) -> None:
        paragraphs = "".join(f"<p style='margin: 0.4em 0.8em'>{html.escape(line)}</p>" for line in lines)
        self._status.content = f"<div id='status' style='font-size: 0.8em'>{paragraphs}</div>"

    def handler(self, action: Callable[[Any], None]) -> Callable[[Any], None]:
        """Runs one action at a time, and shows bad input on the page."""

        def handle(event: Any) -> None:
            with self._lock:
                try:
                    action(event)
                except InputError as error:
                    self.say(f"Error: {error}")

        return handle

    def show_photo(self, image: Image.Image, intrinsics: np.ndarray, depth: np.ndarray | None, distance: float) -> None:
        """Clears the scene. `distance` is about the object's, and sets the size of everything."""
        scene, size = self.server.scene, np.array(image.size)
        for handle in self._shown:
            handle.remove()
        self._intrinsics, self._size, self._unit = intrinsics, size, distance
        self._cloud = np.zeros((0, 3))
        fov = 2 * math.atan(size[1] / 2 / intrinsics[1])
        self._shown = [
            scene.add_camera_frustum(
                "/camera",
                fov,
                size[0] / size[1],
                scale=0.03 * distance,
                thickness=1.5,
                thickness_units="screen",
                color=TRUE,
            )
        ]
        if depth is not None:
            stride = math.ceil(math.sqrt(depth.size / _MOST_POINTS))
            rows, columns = (stride * x for x in np.nonzero(np.isfinite(depth[::stride, ::stride])))
            self._cloud = to_points(np.column_stack([columns, rows]), depth[rows, columns], intrinsics)
            dot = 0.7 * stride * distance / intrinsics[0]
            self._shown.append(
                scene.add_point_cloud("/depth", self._cloud, np.asarray(image)[rows, columns], point_size=dot)
            )
        self._far = min(1.05 * self._cloud[:, 2].max(initial=1.5 * distance), 5 * distance)
        (small := image.copy()).thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        width, height = size / intrinsics[:2] * self._far
        centre = to_points((size - 1) / 2, np.array(self._far), intrinsics)
        self._shown.append(
            scene.add_image("/picture", np.asarray(small), width, height, position=centre, cast_shadow=False)
        )
        cameras: Any = self.server.initial_camera, *(client.camera for client in self.server.get_clients().values())
        for camera in cameras:
            camera.position, camera.look_at, camera.fov = (0, 0, 0), (0, 0, distance), min(1.3 * fov, 2.5)

    def show_paths(self, name: str, poses: np.ndarray, colour: Sequence[int], bold: bool = True) -> None:
        """Trajectories (K, T, 4, 4). Bold ones carry their axes."""
        scene, points = self.server.scene, poses[..., :3, 3]
        segments = np.stack([points[:, :-1], points[:, 1:]], 2).reshape(-1, 2, 3)
        width: Any = {"thickness": 9 if bold else 1, "thickness_units": "screen"}
        self._shown.append(scene.add_line_segments(f"/{name}", segments, np.array(colour, np.uint8), **width))
        if bold:
            marked = poses[:, ::4].reshape(-1, 4, 4)
            turns = Rotation.from_matrix(marked[:, :3, :3]).as_quat(scalar_first=True)
            sizes: Any = {"axes_length": 0.05 * self._unit, "axes_radius": 0.002 * self._unit}
            self._shown.append(scene.add_batched_axes(f"/{name} axes", turns, marked[:, :3, 3], **sizes))

    def pixel_under(self, origin: np.ndarray, direction: np.ndarray) -> tuple[int, int] | None:
        """The photo's pixel that a ray from any viewpoint meets: on the depth points, or else on the picture."""
        offsets = self._cloud - origin
        along = offsets @ direction
        misses = np.linalg.norm(offsets - along[:, None] * direction, axis=1)
        near = np.flatnonzero((along > 0) & (misses < 0.01 * self._unit))
        reach = along[near].min() if len(near) else (self._far - origin[2]) / direction[2] if direction[2] else -1
        point = origin + reach * direction
        pixel = np.rint(point[:2] / point[2] * self._intrinsics[:2] + self._intrinsics[2:])
        inside = reach > 0 and ((pixel >= 0) & (pixel < self._size)).all()
        return (int(pixel[0]), int(pixel[1])) if inside else None


class Page(Protocol):
    def build(self, stage: Stage) -> None: ...


@contextlib.contextmanager
def serve(page: Page, host: str, port: int) -> Iterator[str]:
    """Serves a page for the length of the block, and gives its address."""
    try:
        socket.create_server((host, 0)).close()  # viser would try every port of an address that is not this machine's.
    except OSError as error:
        raise InputError(f"cannot listen on {host}: {error}") from None
    server = viser.ViserServer(host, port, "DreamTraj", verbose=False)
    try:
        server.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        server.gui.main_panel.dock_right()
        server.scene.set_up_direction("-y")
        server.initial_camera.up = (0, -1, 0)
        page.build(Stage(server))
        yield f"http://{host}:{server.get_port()}"
    finally:
        server.stop()
