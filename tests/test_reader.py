import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dreamtraj_configs import get_config
from dreamtraj_jax.geometry.tokens import AT_REST
from dreamtraj_jax.reader import flow
from dreamtraj_jax.reader.network import Network
from dreamtraj_jax.reader.normaliser import Features, principal_axes
from dreamtraj_jax.reader.training import prepare_folds


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def to_raw(tokens):
    return tokens + jnp.array(AT_REST)


def test_the_paper_reader_has_the_papers_parameter_count():
    config = get_config("paper")
    network = Network(4 * len(config.export.track_heads) + config.features.components, 768, **config.reader)
    shapes = jax.eval_shape(network.initialise, jax.random.key(0))
    assert sum(leaf.size for leaf in shapes.values()) == 7_081_737
    assert round(sum(leaf.size for name, leaf in shapes.items() if name.startswith("text_in")) / 1e6, 2) == 0.20


def test_euler_solves_a_known_equation_and_pins_the_first_token():
    noise = normal(0, 2, 13, 9)
    end = flow.euler(lambda x, t: x + t[:, None, None], noise, 2000)  # x(1) = e x(0) + e - 2
    assert_allclose(end[:, 1:], np.e * noise[:, 1:] + np.e - 2, atol=5e-3)
    assert not end[:, 0].any()


def test_loss_terms_have_their_closed_forms_and_ignore_the_first_token():
    frames = np.arange(13.0)[:, None]
    target, noise = jnp.array([0.1 * frames**2 * (np.arange(9) < 3)]), normal(0, 1, 13, 9)

    def terms(error):
        return flow.loss_terms(lambda x, t: target - noise + error, target, noise, jnp.array([0.75]), to_raw)

    exact = terms(100.0 * (frames == 0))
    assert_allclose([exact[name] for name in flow.LOSS_TERMS], [0, 0, 0, 0.2**2], atol=1e-5)
    half_turn = terms(4 * jnp.array([0, 0, 0, -2, 0, 0, 0, -2, 0]))
    assert_allclose([half_turn[name] for name in flow.LOSS_TERMS[:3]], [2 * 64 / 9, 2 * 4 / 9, 8 / 9], rtol=1e-5)


@pytest.mark.parametrize("six", [[0] * 6, [-2, 0, 0, 0, -2, 0], [-1, 0, 0, 0, -1, 0]])
def test_the_whole_loss_has_finite_gradients_at_0_and_180_degrees(six):
    zeros = jnp.zeros((1, 13, 9))

    def loss(velocity):
        return sum(flow.loss_terms(lambda x, t: velocity, zeros, zeros, jnp.zeros(1), to_raw).values())

    assert np.isfinite(jax.grad(loss)(zeros + jnp.array([0.0, 0, 0, *six]))).all()


def test_pca_matches_an_exact_svd():
    rows = normal(0, 500, 200) * 0.95 ** np.arange(200) @ np.linalg.qr(normal(1, 200, 200))[0]
    energy, axes = principal_axes(jnp.asarray(rows), 20)
    _, singular, exact = np.linalg.svd(rows, full_matrices=False)
    assert_allclose(energy, singular[:20] ** 2, rtol=1e-4)
    assert_allclose(np.abs(exact[:20] @ axes), np.eye(20), atol=2e-3)


def test_nothing_is_fitted_on_held_out_clips():
    data = [normal(i, 30, *shape) for i, shape in enumerate([(13, 4), (13, 40), (8,), (13, 9)])]
    trains = np.arange(30) % 3 != np.arange(2)[:, None]
    changed = [np.where(trains[0].reshape(-1, *[1] * (x.ndim - 1)), x, 50 * x + 7) for x in data]
    before, after = (prepare_folds(Features(*d[:3]), d[3], trains, 16, 0.5) for d in (data, changed))
    for old, new in zip(before.normaliser, after.normaliser, strict=True):
        assert_array_equal(new[0], old[0])
        assert not np.allclose(new[1], old[1])
    assert set(before.rows[0, : before.size[0]].tolist()) == set(np.flatnonzero(trains[0]))


def test_constant_channels_and_surplus_components_become_zeros():
    features = Features(np.zeros((6, 13, 4), "f"), np.repeat(normal(0, 6, 1, 10), 13, 1), np.full((6, 8), 0.3, "f"))
    folds = prepare_folds(features, np.tile(AT_REST, (6, 13, 1)), np.ones((1, 6), bool), 128, 1.0)
    assert folds.context.shape == (1, 6, 13, 132)
    assert_allclose(np.var(folds.context[0], (0, 1)), [0] * 4 + [1] * 5 + [0] * 123, atol=1e-3)
    assert not folds.text.any()
    assert not folds.tokens.any()


def test_a_clips_sample_does_not_depend_on_its_batch():
    network = Network(5, 3, width=16, depth=1, heads=2)
    shapes = jax.eval_shape(network.initialise, jax.random.key(0))
    parameters = {name: 0.2 * normal(i, *leaf.shape) for i, (name, leaf) in enumerate(shapes.items())}
    inputs = normal(0, 4, 13, 5), normal(1, 4, 3), np.arange(4, dtype=np.uint32)
    together = network.sample(parameters, *inputs, seed=0, steps=3, samples=2)
    alone = network.sample(parameters, *(x[2:3] for x in inputs), seed=0, steps=3, samples=2)
    assert_allclose(alone[0], together[2], atol=1e-5)
