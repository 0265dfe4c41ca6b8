import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import random_poses
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from dreamtraj_jax.data.poses import AT_REST
from dreamtraj_jax.geometry import so3, tokens

INTRINSICS, SIZE = np.array([500.0, 450.0, 310.0, 250.0]), np.array([640.0, 480.0])


def units(seed, count):
    vectors = np.random.default_rng(seed).normal(size=(count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def matrices(rotation):
    return jnp.asarray(rotation.as_matrix(), jnp.float32)


@pytest.mark.parametrize("degrees", [0, 0.001, 0.02, 1, 90, 179, 179.98, 179.999, 180])
def test_geodesic_is_right_in_float32(degrees):
    base = Rotation.random(500, 0)
    turned = Rotation.from_rotvec(units(1, 500) * degrees, degrees=True) * base
    assert_allclose(np.degrees(so3.geodesic(matrices(turned), matrices(base))), degrees, atol=2e-4)


@pytest.mark.parametrize("distance", [so3.geodesic, so3.chordal])
@pytest.mark.parametrize(
    "six", [[1, 0, 0, 0, 1, 0], [-1, 0, 0, 0, -1, 0], [1, 0, 0, 0, -1, 0], [0] * 6, [1, 2, 3, 2, 4, 6]]
)
def test_gradients_are_finite_at_0_and_180_degrees_and_for_degenerate_input(distance, six):
    gradient = jax.grad(lambda x: distance(so3.from_6d(x), jnp.eye(3)))(jnp.array(six, jnp.float32))
    assert np.isfinite(gradient).all()


def test_chordal_has_its_closed_form():
    rotations = Rotation.random(50, 0)
    assert_allclose(so3.chordal(matrices(rotations), np.eye(3)), 8 / 9 * np.sin(rotations.magnitude() / 2) ** 2, 1e-5)


def test_6d_is_the_first_two_columns_and_any_six_numbers_give_a_rotation():
    rotations = matrices(Rotation.random(100, 0))
    assert_allclose(so3.to_6d(rotations)[:, 3:], rotations[:, :, 1])
    assert_allclose(so3.from_6d(so3.to_6d(rotations)), rotations, atol=1e-6)
    anything = np.vstack([np.random.default_rng(0).normal(size=(100, 6)), np.zeros(6), [1, 2, 3, 2, 4, 6], [0.1] * 6])
    made = np.asarray(so3.from_6d(jnp.asarray(anything)))
    assert_allclose(made @ made.swapaxes(1, 2), np.broadcast_to(np.eye(3), made.shape), atol=1e-5)
    assert_allclose(np.linalg.det(made), 1, atol=1e-5)


def test_swing_removes_exactly_the_twist():
    axis, rng = units(0, 300), np.random.default_rng(1)
    across = np.cross(axis, units(2, 300))
    swing = Rotation.from_rotvec(across / np.linalg.norm(across, axis=1, keepdims=True) * rng.uniform(0, 3.1, (300, 1)))
    twist = Rotation.from_rotvec(axis * rng.uniform(-np.pi, np.pi, (300, 1)))
    assert_allclose(so3.swing(matrices(swing * twist), jnp.asarray(axis)), swing.as_matrix(), atol=3e-5)


def test_swing_keeps_a_half_turn_and_ignores_a_zero_axis():
    flip, anything = matrices(Rotation.from_rotvec([np.pi, 0, 0])), matrices(Rotation.random(5, 0))
    assert_allclose(so3.swing(flip, jnp.array([0.0, 0, 1])), flip, atol=1e-6)
    assert_allclose(so3.swing(anything, jnp.zeros(3)), anything)


def test_nearest_rotation_of_a_mean_is_scipys_mean():
    rotations = Rotation.random(7, 0)
    assert_allclose(so3.nearest(matrices(rotations).mean(0)), rotations.mean().as_matrix(), atol=1e-5)


def test_token_layout():
    poses = np.tile(np.eye(4), (2, 1, 1))
    poses[:, :3, 3] = [0, 0, 1], [0.2, -0.4, 2]
    poses[1, :3, :3] = Rotation.from_euler("z", 90, degrees=True).as_matrix()
    moved = [500 * 0.1 / 640, 450 * -0.2 / 480, np.log(2), 0, 1, 0, -1, 0, 0]
    assert_allclose(tokens.encode(poses, INTRINSICS, SIZE), [AT_REST, moved], atol=1e-6)


def test_decode_inverts_encode():
    poses = random_poses(0, 200)
    assert_allclose(
        tokens.decode(tokens.encode(poses, INTRINSICS, SIZE), poses[:, 0], INTRINSICS, SIZE), poses, atol=2e-6
    )


def test_tokens_ignore_the_objects_axes_and_the_scenes_scale():
    poses, other = random_poses(0, 20), random_poses(0, 20)
    other[..., :3, :3] = other[..., :3, :3] @ Rotation.random(rng=1).as_matrix()
    other[..., :3, 3] *= 3
    assert_allclose(tokens.encode(other, INTRINSICS, SIZE), tokens.encode(poses, INTRINSICS, SIZE), atol=2e-6)


def test_spin_about_the_objects_symmetry_axis_leaves_no_trace_in_its_tokens():
    poses, axis = random_poses(0, 1)[0], units(0, 1)[0]
    spun = poses.copy()
    spun[:, :3, :3] = poses[:, :3, :3] @ Rotation.from_rotvec(np.outer(np.linspace(0, 5, 13), axis)).as_matrix()
    assert_allclose(
        tokens.encode(spun, INTRINSICS, SIZE, axis), tokens.encode(poses, INTRINSICS, SIZE, axis), atol=1e-5
    )
    assert np.abs(tokens.encode(spun, INTRINSICS, SIZE) - tokens.encode(poses, INTRINSICS, SIZE)).max() > 0.5
