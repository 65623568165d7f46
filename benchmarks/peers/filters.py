"""Each contender as a function (state [2], proposed force) -> applied force, for |x| <= 1 and |u| <= 1.

A maker returns that function and the two forces, in the form that its library takes fastest.
"""

import os
from collections import OrderedDict
from functools import partial
from pathlib import Path

import numpy as np

DT = 0.01
# What the peers keep clear of the limit, so that their continuous-time sets hold in discrete time.
CLEARANCE = 0.04
FORCES = np.array([-1.0]), np.array([1.0])
HJ_SOLUTION = Path(__file__).parents[2] / "runs" / "peers" / "hj-double-integrator.npy"


def shield(backend):
    from shield import Shield

    decide = Shield.load("double-integrator", backend=backend).filter
    return decide, (0, 1), lambda decision: 2.0 * decision.action - 1


def _jax(x64):
    os.environ |= {"JAX_ENABLE_X64": str(int(x64)), "JAX_PLATFORMS": "cpu", "OPENBLAS_NUM_THREADS": "1"}
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return jax, jax.numpy


def _room_to_stop(jnp, state):
    x, v = state
    return 1 - CLEARANCE - jnp.array([x + jnp.maximum(v, 0) ** 2 / 1.9, -x + jnp.minimum(v, 0) ** 2 / 1.9])


def _brake(jnp, state):
    """Away from the side at which the plant would come to rest."""
    return -jnp.sign(state[:1] + state[1] * jnp.abs(state[1]) / 2)


def cbfpy(relaxed):
    jax, jnp = _jax(x64=True)
    from cbfpy import CBF, CBFConfig

    class Config(CBFConfig):
        def f(self, z):
            return jnp.array([z[1], 0.0])

        def g(self, z):
            return jnp.array([[0.0], [1.0]])

        def h_1(self, z):
            return _room_to_stop(jnp, z)

        def alpha(self, h):
            return 10 * h

    barrier = CBF.from_config(Config(n=2, m=1, u_min=FORCES[0], u_max=FORCES[1], relax_qp=relaxed))
    # Closing over the barrier saves jax from looking it up at each call.
    jitted = jax.jit(lambda state, force: barrier.safety_filter(state, force))
    return (lambda state, force: np.asarray(jitted(state, force))), FORCES, lambda force: force[0]


def hj_reachability():
    jax, jnp = _jax(x64=False)
    import hj_reachability as hj

    box = hj.sets.Box(np.array([-1.2, -4.0]), np.array([1.2, 4.0]))
    grid = hj.Grid.from_lattice_parameters_and_boundary_conditions(box, (201, 201))
    if not HJ_SOLUTION.exists():
        HJ_SOLUTION.parent.mkdir(parents=True, exist_ok=True)
        np.save(HJ_SOLUTION, _solve(hj, jnp, grid))
    values = jnp.asarray(np.load(HJ_SOLUTION))

    @jax.jit
    def lookup(state, force):
        ahead = grid.interpolate(values, state + DT * jnp.array([state[1], force[0]]))
        return jnp.where(ahead >= CLEARANCE, force, _brake(jnp, state))

    return (lambda state, force: np.asarray(lookup(state, force))), FORCES, lambda force: force[0]


def _solve(hj, jnp, grid):
    class DoubleIntegrator(hj.ControlAndDisturbanceAffineDynamics):
        def open_loop_dynamics(self, state, time):
            return jnp.array([state[1], 0.0])

        def control_jacobian(self, state, time):
            return jnp.array([[0.0], [1.0]])

        def disturbance_jacobian(self, state, time):
            return jnp.zeros((2, 1))

    dynamics = DoubleIntegrator("max", "min", hj.sets.Box(*FORCES), hj.sets.Box(jnp.zeros(1), jnp.zeros(1)))
    margin = 1 - jnp.abs(grid.states[..., 0])
    settings = hj.SolverSettings.with_accuracy("high", value_postprocessor=lambda t, v: jnp.minimum(v, margin))
    return hj.step(settings, dynamics, grid, 0.0, margin, -4.0, progress_bar=False)


def run_time_assurance():
    _, jnp = _jax(x64=False)
    from run_time_assurance.constraint import ConstraintModule
    from run_time_assurance.controller import RTABackupController
    from run_time_assurance.rta import ExplicitSimplexModule

    class RoomToStop(ConstraintModule):
        def _compute(self, state, params):
            return _room_to_stop(jnp, state).min()

    class Brake(RTABackupController):
        def _generate_control(self, state, step_size, controller_state=None):
            return _brake(jnp, state), None

    class Simplex(ExplicitSimplexModule):
        def _setup_constraints(self):
            return OrderedDict(room=RoomToStop())

        def _pred_state(self, state, step_size, control):
            return state + step_size * jnp.array([state[1], control[0]])

    simplex = Simplex(backup_controller=Brake(), jit_compile_dict={"pred_state": True})
    return (lambda state, force: simplex.filter_control(state, DT, force)), FORCES, lambda force: force[0]


OURS = {"shield": partial(shield, "onnxruntime"), "shield, native": partial(shield, "native")}
PEERS = {
    "cbfpy": partial(cbfpy, False),
    "cbfpy, relaxed": partial(cbfpy, True),
    "hj-reachability": hj_reachability,
    "run-time-assurance": run_time_assurance,
}
