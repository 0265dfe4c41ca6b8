import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dreamtraj_configs import get_config
from dreamtraj_jax.data.poses import AT_REST
from dreamtraj_jax.reader import flow, model
from dreamtraj_jax.reader.network import Network
from dreamtraj_jax.reader.normaliser import Chunk, Features, fit_normalisers


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def to_raw(tokens):
    return tokens + jnp.array(AT_REST)


def test_the_paper_reader_has_the_papers_parameter_count():
    config = get_config("paper")
    network = Network(4 * len(config.export.track_heads) + config.features.components, 768, **config.reader)
    shapes = network.initialise(None)
    assert sum(leaf.size for leaf in shapes.values()) == 7_081_737
    assert round(sum(leaf.size for name, leaf in shapes.items() if ".text_in." in name) / 1e6, 2) == 0.20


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
    assert_allclose([exact[name][0] for name in flow.LOSS_TERMS], [0, 0, 0, 0.2**2], atol=1e-5)
    half_turn = terms(4 * jnp.array([0, 0, 0, -2, 0, 0, 0, -2, 0]))
    assert_allclose([half_turn[name][0] for name in flow.LOSS_TERMS[:3]], [2 * 64 / 9, 2 * 4 / 9, 8 / 9], rtol=1e-5)


@pytest.mark.parametrize("six", [[0] * 6, [-2, 0, 0, 0, -2, 0], [-1, 0, 0, 0, -1, 0]])
def test_the_whole_loss_has_finite_gradients_at_0_and_180_degrees(six):
    zeros = jnp.zeros((1, 13, 9))

    def loss(velocity):
        return sum(flow.loss_terms(lambda x, t: velocity, zeros, zeros, jnp.zeros(1), to_raw).values())[0]

    assert np.isfinite(jax.grad(loss)(zeros + jnp.array([0.0, 0, 0, *six]))).all()


def fitted(features, tokens, trains, components, whiten, size=7):
    """Each fold's normaliser, from chunks whose last is padded."""
    rows = np.append(np.arange(len(tokens)), [-1] * (-len(tokens) % size)).reshape(-1, size)
    chunks = [Chunk(part, Features(*(x[part] for x in features))) for part in rows]
    stacked = fit_normalisers(chunks, tokens, trains, components, whiten)
    return [stacked._make(x[fold] for x in stacked) for fold in range(len(trains))]


def test_the_streaming_pca_matches_an_exact_svd():
    hidden = normal(0, 60, 13, 200) * 0.95 ** np.arange(200) @ np.linalg.qr(normal(1, 200, 200))[0] + 100
    features = Features(normal(2, 60, 13, 4), hidden.astype("f"), normal(3, 60, 8))
    trains = np.arange(60) % 3 != np.arange(2)[:, None]
    for own, normaliser in zip(trains, fitted(features, normal(4, 60, 13, 9), trains, 20, 1.0), strict=True):
        centred = (hidden[own] - hidden[own].mean(0)).reshape(-1, 200)
        exact = np.linalg.svd(centred / centred.std(0), full_matrices=False)[0][:, :20]
        scores = np.asarray(normaliser.inputs(features)[0])[own, :, 4:].reshape(-1, 20)
        assert_allclose(np.abs(exact.T @ scores) / len(scores) ** 0.5, np.eye(20), atol=2e-3)


def test_nothing_is_fitted_on_held_out_clips():
    data = [normal(i, 30, *shape) for i, shape in enumerate([(13, 4), (13, 40), (8,), (13, 9)])]
    trains = np.arange(30) % 3 != np.arange(2)[:, None]
    changed = [np.where(trains[0].reshape(-1, *[1] * (x.ndim - 1)), x, 50 * x + 7) for x in data]
    before, after = (fitted(d[:3], d[3], trains, 16, 0.5) for d in (data, changed))
    for old, new, other_old, other_new in zip(before[0], after[0], before[1], after[1], strict=True):
        assert_array_equal(new, old)
        assert not np.allclose(other_new, other_old)


def test_constant_channels_and_surplus_components_become_zeros():
    features = Features(np.zeros((6, 13, 4), "f"), np.repeat(normal(0, 6, 1, 10), 13, 1), np.full((6, 8), 0.3, "f"))
    (normaliser,) = fitted(features, np.tile(AT_REST, (6, 13, 1)), np.ones((1, 6), bool), 128, 1.0)
    context, text = normaliser.inputs(features)
    assert_allclose(np.var(context, (0, 1)), [0] * 4 + [1] * 5 + [0] * 123, atol=1e-3)
    assert not text.any()
    assert (normaliser.token_scale > 0).all()


@pytest.mark.parametrize("attend", [model._attend_by_sums, model._attend_by_products])
def test_both_forms_of_attention_match_jaxs_own(attend):
    inputs = [normal(seed, 3, 13, 4, 8) for seed in range(3)]
    with jax.default_matmul_precision("highest"):
        expected = jax.nn.dot_product_attention(*inputs)
    assert_allclose(attend(*map(jnp.array, inputs)), expected, atol=1e-5)


def test_bfloat16_gradients_follow_float32s():
    network = Network(5, 3, width=32, depth=2, heads=2)
    parameters = {name: 0.1 * normal(i, *x.shape) for i, (name, x) in enumerate(network.initialise(None).items())}

    def gradient(dtype):
        def loss(parameters):
            velocity = network.velocity(parameters, jnp.array(normal(0, 8, 13, 5), dtype), jnp.ones((8, 3), dtype))
            return jnp.square(velocity(jnp.array(normal(1, 8, 13, 9)), jnp.linspace(0, 1, 8)) - 1).mean()

        return np.concatenate([x.ravel() for x in jax.jit(jax.grad(loss))(parameters).values()])

    exact, rough = gradient("float32"), gradient("bfloat16")
    assert 1e-4 < np.linalg.norm(rough - exact) / np.linalg.norm(exact) < 0.05


def test_a_clips_sample_does_not_depend_on_its_batch():
    network = Network(5, 3, width=16, depth=1, heads=2)
    shapes = network.initialise(None)
    parameters = {name: 0.2 * normal(i, *leaf.shape) for i, (name, leaf) in enumerate(shapes.items())}
    inputs = normal(0, 4, 13, 5), normal(1, 4, 3), np.arange(4, dtype=np.uint32)
    together = network.draw(parameters, *inputs, seed=0, steps=3, samples=2)
    alone = network.draw(parameters, *(x[2:3] for x in inputs), seed=0, steps=3, samples=2)
    assert_allclose(alone[0], together[2], atol=1e-5)
