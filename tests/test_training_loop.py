"""What a training loop needs of `optim`: dicts, skipped gradients, clipping, layouts, warm-up."""

import gzip
import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import thalweg as tw
from examples import train_network
from thalweg.schedules import Cosine, Plateau, Warmup

from .reference import Rule
from .support import RULES

SHAPES = {"w": (5, 7), "b": (7,), "gain": ()}


def ones():
    return {name: np.ones(shape) for name, shape in SHAPES.items()}


def gappy_gradients(steps):
    """Dicts in changing order, with a third of their entries None."""
    rng = np.random.default_rng(0)
    for _ in range(steps):
        yield {
            str(name): None if rng.random() < 1 / 3 else np.array(rng.normal(size=SHAPES[name]))
            for name in rng.permutation(list(SHAPES))
        }


@pytest.mark.parametrize("case", [*RULES, "lion"])
def test_a_skipped_parameter_keeps_its_own_step_count(case):
    name, settings = RULES.get(case, ("Lion", {}))
    optimizer = getattr(tw.optim, name)(0.01, **settings)
    rules = {key: Rule(name, 0.01, **settings) for key in SHAPES}
    params, expected = ones(), ones()
    for step, grads in enumerate(gappy_gradients(30)):
        if step == 11:
            optimizer = pickle.loads(pickle.dumps(optimizer))
        optimizer.step({key: params[key] for key in grads}, grads)
        expected |= {k: rules[k].step(expected[k], g) for k, g in grads.items() if g is not None}
    assert optimizer.steps == 30
    for key in SHAPES:
        assert_allclose(params[key], expected[key], rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", ["AdamW", "RAdam"])
def test_clipping_and_skipping_agree_with_pytorch(name):
    torch = pytest.importorskip("torch")
    params = ones()
    tensors = {key: torch.tensor(value) for key, value in params.items()}
    ours = getattr(tw.optim, name)(0.01, weight_decay=0.1)
    theirs = getattr(torch.optim, name)(tensors.values(), 0.01, weight_decay=0.1)
    for grads in gappy_gradients(40):
        for key, gradient in grads.items():
            tensors[key].grad = None if gradient is None else torch.tensor(gradient)
        norm = torch.nn.utils.clip_grad_norm_(tensors.values(), 3.0)
        theirs.step()
        assert ours.step(params, grads, max_norm=3) == pytest.approx(float(norm), rel=1e-12)
    for key in SHAPES:
        assert_allclose(params[key], tensors[key].numpy(), rtol=0, atol=1e-12)


def test_lion_agrees_with_optax():
    optax = pytest.importorskip("optax")
    weights = np.linspace(-1, 1, 37, dtype=np.float32)
    ours, theirs, expected = (
        tw.optim.Lion(0.01, weight_decay=0.1),
        optax.lion(0.01, weight_decay=0.1),
        weights.copy(),
    )
    state = theirs.init(expected)
    for gradient in np.random.default_rng(0).standard_normal((30, 37), np.float32):
        gradient[0] = 0
        ours.step(weights, gradient)
        update, state = theirs.update(gradient, state, expected)
        expected = expected + update
    assert_allclose(weights, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "size"), [(np.float32, 1e25), (np.float64, 1e200), (np.float64, 1)]
)
@pytest.mark.parametrize("count", [3, 45, 70_001])
def test_clipping_scales_the_step_and_not_the_gradients(target, dtype, size, count):
    units = np.random.default_rng(0).normal(size=(2, count)).astype(dtype)
    params, grads = np.zeros_like(units), units * dtype(size)
    norm = tw.optim.SGD(1.0).step([*params], [*grads], max_norm=0.5)
    length = np.linalg.norm(units.astype(float))
    assert norm == pytest.approx(size * length, rel=1e-6)
    assert_allclose(params, -0.5 * units / length, rtol=1e-5)
    assert_array_equal(grads, units * dtype(size))


@pytest.mark.parametrize("steps", [0, 1])
@pytest.mark.parametrize(
    ("change", "max_norm", "message"),
    [
        ({"b": np.full(7, np.nan)}, 1, "NaN or infinity"),
        ({"b": np.full(7, np.inf)}, 1, "NaN or infinity"),
        ({}, 0, "max_norm must be"),
        ({"c": np.ones(1)}, None, r"keys \['c'\], which params lacks"),
        ({"b": np.ones(3)}, None, r"grads\['b'\] has shape"),
    ],
)
def test_a_bad_step_changes_nothing(steps, change, max_norm, message):
    optimizer, params = tw.optim.Adam(), ones()
    for _ in range(steps):
        optimizer.step(params, ones())
    before = pickle.dumps((optimizer, params))
    with pytest.raises(ValueError, match=message):
        optimizer.step(params, ones() | change, max_norm=max_norm)
    assert pickle.dumps((optimizer, params)) == before


def test_other_keys_are_refused():
    optimizer, a, b = tw.optim.Adam(), np.ones(2), np.ones(2)
    optimizer.step({"a": a}, {"a": b})
    for params, grads, message in [
        ({"a": a}, {}, "give None to skip"),
        ({"a": a}, [b], "grads must be one too"),
        ({"z": a}, {"z": b}, r"keys \['z'\], but the last step's had the keys \['a'\]"),
        ([a], [b], "params have no keys"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            optimizer.step(params, grads)


@pytest.mark.parametrize("axes", list(itertools.permutations(range(4))))
def test_any_dense_order_of_axes(axes):
    def laid_out(array):
        return array.transpose(axes).copy().transpose(np.argsort(axes))

    plain = np.ones((3, 3, 1, 4))
    weights, first, second = laid_out(plain), tw.optim.Adam(0.1), tw.optim.Adam(0.1)
    for step, gradient in enumerate(np.random.default_rng(0).normal(size=(4, *plain.shape))):
        first.step(plain, gradient)
        second = pickle.loads(pickle.dumps(second)) if step == 2 else second
        second.step(weights, laid_out(gradient) if step % 2 else gradient)
    assert_array_equal(weights, plain)
    with pytest.raises(ValueError, match="was stepped before"):
        second.step(weights.swapaxes(0, 1), gradient)
    for view in (weights[::-1], weights[..., ::2]):
        with pytest.raises(ValueError, match="strided view"):
            tw.optim.Adam().step(view, np.ones(view.shape))


def test_warmup_leads_into_any_schedule_and_pickles():
    schedule = pickle.loads(pickle.dumps(Warmup(Cosine(2.0, length=10), length=4, start=0.25)))
    assert_allclose([schedule(time) for time in (0, 2, 4, 9, 14)], [0.5, 1.25, 2, 1, 0])
    assert [Warmup(3, 2)(time) for time in (0, 1, 2, 50)] == [0, 1.5, 3, 3]
    assert not hasattr(schedule, "report")
    waiting = Warmup(Plateau(patience=1), 2)
    waiting.report(1.0)
    waiting.report(1.0)
    assert waiting(2) == 0.5
    with pytest.raises(ValueError, match="length must be"):
        Warmup(1.0, -1)


def test_estimators_take_radam_and_warmup_and_refuse_lion():
    X = np.random.default_rng(0).normal(size=(500, 4))
    y = X @ [1, 2, 3, 4]
    exact = tw.Ridge().fit(X, y).coef_
    for settings in [
        {"solver": tw.optim.RAdam(Warmup(Cosine(0.05, length=2000), 20))},
        {"solver": "adam", "schedule": Warmup(Cosine(length=38), 2)},
    ]:
        model = tw.Ridge(max_iter=40, tol=None, random_state=0, **settings).fit(X, y)
        assert_allclose(model.coef_, exact, atol=1e-2)
    with pytest.raises(ValueError, match="Lion cannot be a solver"):
        tw.Ridge(solver=tw.optim.Lion()).fit(X, y)


def test_a_stored_optimizer_of_format_2_goes_on():
    """It was saved after the first ten of these steps."""
    with gzip.open(Path(__file__).parent / "saved" / "optimizer-2.pickle.gz") as file:
        stored, resumed = pickle.load(file)
    optimizer, params = tw.optim.RAdam(Warmup(0.1, 3)), ones()
    for step, grads in enumerate(gappy_gradients(15)):
        optimizer.step(params, grads)
        if step >= 10:
            stored.step(resumed, grads)
    for key in SHAPES:
        assert_allclose(resumed[key], params[key], rtol=1e-12)


def test_the_example_learns_and_resumes(capsys):
    train_network.main()
    words = capsys.readouterr().out.split()
    assert float(words[2].rstrip(";")) > 0.88
    assert words[-1] == "True"
