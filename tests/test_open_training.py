"""Every fit takes the user's network, optimiser, loss, starting model and callback."""

import inspect
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import toy_run
from flax import nnx
from problems import FITS, UserNetwork, compute_outputs, make_price_series, make_spring_sde, make_table_samples

import ssfm_nb as sf
from ssfm_nb.nets.interface import list_networks
from ssfm_nb.tasks.sample_recipe import make_diffusion_recipe

KEY = jax.random.key(0)
SAMPLES = np.random.default_rng(0).gamma(4, size=(4000, 2))
fit_samples = partial(sf.fit_samples, SAMPLES, 2, progress=False)


def list_weights(model):
    owner = getattr(model, "flow", model)
    module = next(getattr(owner, name) for name in ("step", "kernel", "model") if hasattr(owner, name))
    return jax.tree.leaves(nnx.state(getattr(module, "net", module), nnx.Param))


def double_loss(model, ema_model, objective, key):
    return 2 * sf.compute_default_loss(model, ema_model, objective, key)


def mark_slow(names, quick_names):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name not in quick_names)) for name in names]


@pytest.mark.parametrize("name", [name for name in sf.__all__ if name.startswith("fit_")])
def test_every_fit_shows_the_options_in_its_signature(name):
    names = {
        "seed",
        "updates",
        "minutes",
        "out",
        "progress",
        "network_factory",
        "optimizer",
        "loss_fn",
        "init_model",
        "callback",
    }
    assert names <= set(inspect.signature(getattr(sf, name)).parameters)


CASES = [f"{kind}-default" for kind in ("sde", "family", "samples", "transitions", "series", "images")] + [
    "images-paper"
]


@pytest.mark.parametrize("case", mark_slow(CASES, {"samples-default"}))
def test_a_users_network_trains_resumes_saves_and_loads(case, tmp_path):
    kind, recipe = case.split("-")
    options = dict(network_factory=UserNetwork, optimizer=optax.adamw(2e-3), loss_fn=double_loss)
    fit = partial(FITS[kind], recipe=recipe, progress=False, updates=40, **options)
    stopped = fit(out=tmp_path, callback=lambda state: True)
    resumed, unbroken = fit(out=tmp_path), fit()

    assert stopped.report.updates < 40 == resumed.report.updates
    assert not np.array_equal(compute_outputs(stopped), compute_outputs(resumed))
    if kind not in ("transitions", "series", "images"):  # a stop adds a candidate for the best weights
        np.testing.assert_array_equal(compute_outputs(resumed), compute_outputs(unbroken))
    np.testing.assert_array_equal(resumed.report.history["loss"], unbroken.report.history["loss"])
    np.testing.assert_array_equal(
        compute_outputs(sf.load(tmp_path, network_factory=UserNetwork)), compute_outputs(resumed)
    )
    with pytest.raises(ValueError, match="network_factory"):
        sf.load(tmp_path)
    with pytest.raises(ValueError, match=r"the weight .* is \(16,\) in the saved model, and \(8,\)"):
        sf.load(tmp_path, network_factory=partial(UserNetwork, width=8))
    with pytest.raises(ValueError, match=r"different run .*network_factory"):
        fit(out=tmp_path, network_factory=partial(UserNetwork, width=8))


@pytest.mark.slow
def test_a_users_network_learns_with_its_constants_and_ties_intact():
    initial_modules = []

    def make_network(*args):
        initial_modules.append(nnx.clone(module := UserNetwork(*args, width=32)))
        return module

    generator = fit_samples(network_factory=make_network, updates=600)
    samples, (initial,), module = generator.sample(KEY, 4000, steps=8), initial_modules, generator.flow.step.net.module
    skewness = np.mean(((samples - 4) / 2) ** 3)
    assert 0.6 < skewness < 1.3  # 1 for the data, and 0 for an untrained map
    assert module.hidden is module.tied and module.dropout.deterministic
    np.testing.assert_array_equal(module.frequencies, initial.frequencies)


def test_dropout_is_on_for_the_model_and_off_for_the_teacher():
    modes = []

    def record_modes(model, ema_model, objective, key):
        modes.append([each["net"].module.dropout.deterministic for each in (model, ema_model)])
        raise InterruptedError

    with pytest.raises(InterruptedError):
        fit_samples(network_factory=UserNetwork, loss_fn=record_modes)
    assert modes == [[False, True]]


class BatchNormNetwork(UserNetwork):
    def __init__(self, *args):
        super().__init__(*args)
        self.norm = nnx.BatchNorm(16, rngs=args[-1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"network_factory": lambda a, b, c, rngs: UserNetwork(a, b, c + 1, rngs)},
            r"\(10,\).*\(27,\).*\(2,\); got \(3,\)",
        ),
        ({"network_factory": lambda a, b, c, rngs: UserNetwork(a + 1, b, c, rngs)}, r"inputs of shape \(10,\).*raised"),
        ({"network_factory": lambda a, b, c, rngs: nnx.Linear(a, c, rngs=rngs).kernel}, "must return an nnx.Module"),
        ({"network_factory": BatchNormNetwork}, "batch statistics"),
        ({"network_factory": UserNetwork(1, 1, 1, nnx.Rngs(0))}, "function or a class; got an instance"),
        ({"optimizer": optax.adam}, "optax transformation"),
        ({"loss_fn": lambda *args: jnp.ones(3)}, "must return a scalar"),
        ({"init_model": "model/"}, "init_model must be a Generator"),
        ({"callback": 3}, "callback must be"),
        ({"optimiser": None}, "unexpected keyword argument 'optimiser'"),
    ],
)
def test_a_bad_option_is_refused_before_training(options, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        fit_samples(out=tmp_path, **options)
    assert not list(tmp_path.glob("checkpoints/*"))


def test_a_recipe_with_nothing_to_train_is_refused():
    def make_recipe(*args):
        recipe = make_diffusion_recipe(*args)
        return replace(recipe, step=replace(recipe.step, net=jnp.ones(3)))

    with pytest.raises(TypeError, match=r"no nnx\.Param"):
        fit_samples(recipe=make_recipe)


def test_the_optimizer_gets_the_modules_own_tree_and_is_applied_unchanged():
    """An update of +1 for the last bias alone: the average of 1, 2, 3 is known, and nothing else moves."""

    def compute_updates(gradient, state, params):
        assert jax.tree.structure(gradient) == jax.tree.structure(params) and params["net"]["last"]["kernel"].shape == (
            64,
            2,
        )
        updates = optax.tree.zeros_like(params)
        updates["net"]["last"]["bias"] += 1e-3
        return updates, state

    optimizer = optax.GradientTransformation(lambda params: (), compute_updates)
    net, expected = fit_samples(optimizer=optimizer, updates=3).flow.step.net, 0.0
    for index in range(3):
        expected += (1e-3 * (index + 1) - expected) * (1 - (index + 1) / (index + 10))
    np.testing.assert_allclose(net.last.bias[...], expected, rtol=1e-5)
    np.testing.assert_allclose(net.last.kernel[...], type(net)(**net.config).last.kernel[...], rtol=1e-5)


OPTIMIZERS = {
    "schedule": optax.adamw(optax.cosine_decay_schedule(0.05, 96)),
    "key": optax.chain(optax.add_noise(1e-4, 0.5, key=0), optax.sgd(0.3)),
    "MultiSteps": optax.MultiSteps(optax.adam(0.05), 2),
    "plateau": optax.chain(optax.adam(0.05), optax.contrib.reduce_on_plateau()),
    "partition": optax.partition({"a": optax.sgd(0.3), "b": optax.lion(0.01)}, {"w": "a", "b": "b"}),
    "line search": optax.lbfgs(),
    "hyperparameters": optax.inject_hyperparams(optax.adam)(0.05),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_any_optax_transformation_trains_and_resumes(name, tmp_path):
    train = partial(toy_run.train_toy_model, optimizer=OPTIMIZERS[name])
    train(updates=32, out=tmp_path)
    resumed = train(updates=96, out=tmp_path)
    np.testing.assert_array_equal(resumed["w"], train(updates=96)["w"])
    np.testing.assert_allclose(resumed["w"], np.eye(4), atol=0.3)


@pytest.mark.parametrize("wrap", [lambda optimizer: optimizer, partial(optax.MultiSteps, every_k_schedule=2)])
def test_another_learning_rate_is_another_run(wrap, tmp_path):
    toy_run.train_toy_model(updates=32, out=tmp_path, optimizer=wrap(optax.adam(0.05)))
    toy_run.train_toy_model(updates=64, out=tmp_path, optimizer=wrap(optax.adam(0.05)))
    for optimizer in (wrap(optax.adam(0.06)), wrap(optax.adam(0.05, b1=0.8)), None):
        with pytest.raises(ValueError, match="different run"):
            toy_run.train_toy_model(updates=96, out=tmp_path, optimizer=optimizer)


def test_the_callback_sees_each_block_and_can_stop_the_run(tmp_path):
    states = []
    result = toy_run.train_toy_model(
        updates=1000, callback=lambda state: states.append(state) or state.update_count >= 96
    )
    assert [state.update_count for state in states] == [32, 64, 96] == list(result["history"]["update"])
    assert [state.loss for state in states] == list(result["history"]["loss"])
    assert states[0].elapsed_seconds < states[-1].elapsed_seconds
    np.testing.assert_array_equal(
        states[0].get_model()["w"], toy_run.train_toy_model(updates=1000, callback=lambda _: True)["w"]
    )
    assert toy_run.train_toy_model(updates=64, callback=lambda state: [state])["history"]["update"][-1] == 64

    with pytest.raises(ZeroDivisionError):
        toy_run.train_toy_model(updates=1000, out=tmp_path, callback=lambda state: 1 / (state.update_count - 64))
    assert (tmp_path / "checkpoints" / "64").exists()


@pytest.mark.parametrize("kind", mark_slow(FITS, {"samples"}))
def test_training_starts_from_the_init_model(kind, get_trained_directory):
    is_shared = kind in ("sde", "family", "samples", "transitions", "series")
    fit = partial(FITS[kind], recipe="default", progress=False)
    initial = sf.load(get_trained_directory(kind)) if is_shared else fit(updates=20)
    expected = compute_outputs(initial)
    model = fit(init_model=initial, optimizer=optax.set_to_zero(), updates=1, seed=0 if kind == "series" else 1)
    for weight, initial_weight in zip(list_weights(model), list_weights(initial), strict=True):
        np.testing.assert_allclose(weight, initial_weight, rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(compute_outputs(model), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_an_init_model_adapts_to_another_sde(flow):
    """The noise is three times as strong, which only a new linear part can give."""
    sde = make_spring_sde()
    sde = sf.AdditiveSDE(sde.drift, lambda t: jnp.array([[0.0], [0.9]]), sde.initial, sde.t0, sde.t1)
    tuned = sf.fit_sde(sde, init_model=flow, updates=600, progress=False)
    np.testing.assert_array_equal(tuned.frame.scale, flow.frame.scale)
    x0 = np.array([503.0, -0.2])
    ends = jax.vmap(lambda key: sf.solve(sde, x0, tuned.path(key), 1)[-1])(keys := jax.random.split(KEY, 256))
    errors = jax.vmap(lambda key: tuned.solve(x0, tuned.path(key), 16)[-1])(keys) - ends
    assert np.all(np.mean(errors**2, 0) < 0.01 * ends.var(0))


@pytest.mark.slow
def test_an_init_model_with_a_users_network_needs_no_factory():
    initial = fit_samples(network_factory=UserNetwork, updates=1)
    assert type(list_networks(fit_samples(init_model=initial, updates=1).flow.step.net)[0].module) is UserNetwork
    with pytest.raises(ValueError, match="another network than init_model"):
        fit_samples(init_model=initial, network_factory=partial(UserNetwork, width=8))


def test_an_init_model_that_does_not_fit_is_refused(generator, flow, nsf):
    varied = make_table_samples()
    varied[:, 1, 0] += np.arange(4000)
    times, states = make_price_series()
    for fit, message in [
        (partial(sf.fit_samples, SAMPLES, init_model=generator), r"mean.shape is \(2, 2\), but this fit needs \(2,\)"),
        (partial(sf.fit_samples, make_table_samples(), 4, init_model=generator), "n_coeffs is 8"),
        (
            partial(sf.fit_samples, make_table_samples(), recipe="paper", init_model=generator),
            "init_model has a MixtureStep",
        ),
        (partial(sf.fit_samples, varied, init_model=generator), "was constant"),
        (partial(sf.fit_sde, sf.double_well(), init_model=flow), "dim is 2"),
        (partial(sf.fit_transitions, times, [each - 100 for each in states], init_model=nsf), "logarithm"),
        (partial(sf.fit_transitions, [each / 3600 for each in times], states, init_model=nsf), "other units"),
        (partial(sf.fit_transitions, times, states, layers=2, init_model=nsf), "init_model has networks"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit()
