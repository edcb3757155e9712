"""The parts of a fit and of the solver: recipes, reports, the linear fit, root domains and tracing."""

import jax
import jax.numpy as jnp
import numpy as np

from ssfm_nb.base.normalizer import fit_normalizer
from ssfm_nb.sde.additive import AdditiveSDE
from ssfm_nb.sde.domain import project_state
from ssfm_nb.sde.family import make_sde_family
from ssfm_nb.sde.pilot import CELL_COUNT
from ssfm_nb.sde.state_noise import SDE
from ssfm_nb.sde.tracing import trace_function
from ssfm_nb.tasks.linear_fit import StandardizedSDE, fit_linear_step
from ssfm_nb.tasks.report import Report
from ssfm_nb.tasks.state_scaler import StateScaler, fit_state_scaler


def test_report_rounds_its_table_and_escapes_html():
    update_counts = np.arange(10, 1001, 10)
    history = {"update": update_counts, "seconds": update_counts / 100, "loss": 10 / update_counts}
    report = Report(
        "Made-up figures, for x < 1.", {"steps": np.array([1, 2]), "error": np.array([0.04567, 0.001])}, history
    )
    assert str(report).splitlines()[1:] == ["  steps    error", "      1   0.0457", "      2    0.001"]
    assert "x &lt; 1" in report._repr_html_()


def test_state_scaler_restores_offsets_and_transforms_single_states():
    u = np.linspace(0, 1, 65)
    origin, noise = np.array([1e6], np.float32), np.random.default_rng(0).normal(size=(65, 1000, 1))
    offsets = np.float32(5000 * u[:, None, None] ** 2 + 8 * noise)
    scaler = fit_state_scaler(origin, offsets)
    y = scaler.transform_offsets(origin, offsets, u)
    np.testing.assert_allclose(scaler.restore_offsets(origin, y, u), offsets, atol=1e-6)
    np.testing.assert_allclose(
        scaler.transform_state(jnp.asarray(origin + offsets[40, 0]), jnp.array(u[40])), y[40, 0], atol=0.01
    )


def test_linear_step_crosses_a_brief_pulse():
    rng, args_normalizer = np.random.default_rng(0), fit_normalizer(np.zeros((32, 0)))
    dose = AdditiveSDE(
        lambda t, x: 100 * jax.scipy.stats.norm.pdf(t, 8, 0.01) - x / 10,
        lambda t: 0.1,
        lambda key: jnp.zeros(1),
        t1=24.0,
    )
    identity = StateScaler(jnp.zeros(1), jnp.ones(1), trend=jnp.zeros((0, 1)))
    features = rng.normal(size=(CELL_COUNT + 1, 32, 1))
    linear = fit_linear_step(StandardizedSDE(make_sde_family(dose), identity, args_normalizer, features), rng)
    compute_end = jax.jit(lambda s: linear(jnp.zeros(1), s, jnp.ones(()), jnp.zeros((4, 1)))[0])
    np.testing.assert_allclose(
        [compute_end(s) for s in (0.0, 0.3, 0.4)], 100 * np.exp(-1.6) * np.array([1, 1, 0]), atol=0.02
    )


def test_projection_flags_only_states_far_outside_the_domain():
    sde = SDE(
        drift=lambda t, x: 0.3 - x,
        noise=lambda t, x: jnp.append(jnp.sqrt(x[:2] * (1 - x[0] - x[1])), (7 * x[2]) ** 0.5),
        initial=lambda key: jnp.full(3, 0.3),
    ).trace_functions()
    project_point = jax.jit(lambda x: project_state(sde, jnp.zeros(()), jnp.array(x), jnp.full(3, 0.1)))
    assert project_point([0.3, 0.3, -5.0])[1] and not project_point([0.3, 0.3, 0.3])[1]


def test_reads_argument_detects_the_unused_time():
    drift = trace_function(lambda t, x: -jnp.sin(x), 0.0, jnp.ones(2))
    assert drift.reads_argument(1) and not drift.reads_argument(0)
