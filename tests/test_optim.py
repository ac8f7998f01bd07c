"""`thalweg.optim` on the user's own arrays."""

import copy
import mmap
import pickle
import sys
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import thalweg as tw

from .reference import Rule
from .support import RULES, run_python

CASES = {
    **RULES,
    "adamw": ("AdamW", {}),
    "nadam_decoupled": ("NAdam", {"decoupled_weight_decay": True, "weight_decay": 0.1}),
    "radam_decoupled": ("RAdam", {"decoupled_weight_decay": True, "weight_decay": 0.1}),
    "lion": ("Lion", {}),
    "lion_decay": ("Lion", {"weight_decay": 0.5, "betas": (0.8, 0.95), "maximize": True}),
    "maximize": ("Adam", {"maximize": True, "weight_decay": 0.1}),
    **{
        f"{key}_decay": (name, {**settings, "weight_decay": 0.05})
        for key, (name, settings) in RULES.items()
    },
}
PRECISIONS = [(np.float64, 1e-12), (np.float32, 1e-5)]


def gradients(shape, steps, dtype=np.float64):
    return np.random.default_rng(1).standard_normal((steps, *shape)).astype(dtype)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_steps_follow_the_reference(target, case, dtype, tolerance):
    name, settings = CASES[case]
    optimizer = getattr(tw.optim, name)(**settings)
    rule = Rule(name, optimizer.lr, **settings)
    weights = np.linspace(-1, 1, 37, dtype=dtype)
    expected = weights.astype(np.float64)
    for gradient in gradients((37,), 200, dtype):
        optimizer.step(weights, gradient)
        expected = rule.step(expected, gradient.astype(np.float64))
    assert_allclose(weights, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("case", [case for case in CASES if CASES[case][0] != "Lion"])
@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_steps_and_defaults_agree_with_pytorch(case, dtype, tolerance):
    torch = pytest.importorskip("torch")
    # NAdam keeps its running product in the default dtype.
    torch.set_default_dtype(torch.float64)
    name, settings = CASES[case]
    weights = np.linspace(-1, 1, 37, dtype=dtype)
    tensor = torch.tensor(weights)
    ours, theirs = (
        getattr(tw.optim, name)(**settings),
        getattr(torch.optim, name)([tensor], **settings),
    )
    for gradient in gradients((37,), 200, dtype):
        ours.step(weights, gradient)
        tensor.grad = torch.tensor(gradient)
        theirs.step()
    assert_allclose(weights, tensor.numpy(), rtol=0, atol=tolerance)


def test_a_list_of_any_shapes_orders_and_dtypes_is_updated_in_place(target):
    shapes = [(), (0, 3), (5, 7), (3, 4, 5), (70_001,), (301, 200)]
    dtypes = [np.float64, np.float32] * 3
    params = [
        np.ones(shape, dtype, order="CF"[i % 2])
        for i, (shape, dtype) in enumerate(zip(shapes, dtypes, strict=True))
    ]
    rules, expected = [Rule("Adam", 0.01) for _ in shapes], [np.ones(shape) for shape in shapes]
    optimizer = tw.optim.Adam(0.01)
    for step in range(3):
        grads = [gradients(shape, 3)[step] for shape in shapes]
        optimizer.step(params, grads)
        expected = [rule.step(*pair) for rule, *pair in zip(rules, expected, grads, strict=True)]
    for param, values in zip(params, expected, strict=True):
        assert_allclose(param, values, atol=1e-6)


def test_state_follows_a_parameter_into_another_order():
    steady, moved = np.ones((4, 6)), np.ones((4, 6))
    first, second = tw.optim.Adam(), tw.optim.Adam()
    for step, gradient in enumerate(gradients((4, 6), 6)):
        moved = np.asarray(moved, order="CF"[step % 2])
        first.step(steady, gradient)
        second.step(moved, gradient)
    assert_array_equal(moved, steady)


class Tensor:
    """Memory of another library, seen through a wrapper that dies with each view."""

    def __init__(self, array):
        self.array, self.__array_interface__ = array, array.__array_interface__


VIEWS = {
    "itself": lambda array: array,
    "view": lambda array: array[...],
    "subclass": lambda array: array.view(np.recarray),
    "buffer": lambda array: np.asarray(memoryview(array)),
    "tensor": lambda array: np.asarray(Tensor(array)),
}


def assert_refused(optimizer, params, grads):
    before = pickle.dumps((optimizer, params))
    with pytest.raises(ValueError, match=r"together as a list.*one optimizer for each"):
        optimizer.step(params, grads)
    assert pickle.dumps((optimizer, params)) == before


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("case", [case for case in RULES if case != "sgd"])
@pytest.mark.parametrize("order", "CF")
def test_two_arrays_in_turn_are_refused(case, view, order):
    name, settings = RULES[case]
    optimizer, gradient = getattr(tw.optim, name)(**settings), np.ones((2, 3))
    a, b = np.ones((2, 3)), np.ones((2, 3), order=order)
    optimizer.step(view(a), gradient)
    optimizer.step(view(b), gradient)
    assert_refused(optimizer, view(a), gradient)
    optimizer.step(view(b), gradient)
    optimizer.reset()
    optimizer.step(view(a), gradient)


@pytest.mark.parametrize(("view", "rounds"), [("itself", 2), ("tensor", 3)])
@pytest.mark.parametrize("count", [3, 33, 100])
def test_many_rows_in_turn_are_refused(view, rounds, count):
    optimizer, rows = tw.optim.Adam(), [*np.ones((count, 4))] * rounds
    with pytest.raises(ValueError, match="together as a list"):
        [optimizer.step(VIEWS[view](row), np.ones(4)) for row in rows]


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_swapped_entries_are_refused_and_leave_no_trace(view):
    optimizer, (a, b, c, new), grads = tw.optim.Adam(), np.ones((4, 3)), [np.ones(3)] * 3
    optimizer.step([view(a), view(b), view(c)], grads)
    assert_refused(optimizer, [view(new), view(c), view(b)], grads)
    optimizer.step([view(a), view(b), view(c)], grads)
    optimizer.step([view(new), view(b), view(c)], grads)


def test_a_transposed_parameter_is_refused():
    optimizer, weights = tw.optim.Adam(), np.ones((3, 3))
    optimizer.step(weights, np.eye(3))
    assert_refused(optimizer, weights.T, np.eye(3))


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("keeps", [False, True])
@pytest.mark.parametrize("every", [1, 3])
def test_state_follows_parameters_that_are_rebound(view, keeps, every):
    steady, moved = np.zeros((2, 5)), [np.zeros(5), np.zeros(5)]
    first, second, kept, addresses = tw.optim.Adam(0.1), tw.optim.Adam(0.1), [], []
    for step, gradient in enumerate(gradients((2, 5), 100)):
        first.step([*steady], [*gradient])
        second.step([view(array) for array in moved], [*gradient])
        if step % every == 0:
            addresses += [array.ctypes.data for array in moved]
            kept += moved * keeps
            steady.clip(-0.3, 0.3, out=steady)
            moved = [array.clip(-0.3, 0.3) for array in moved]
    assert_array_equal(moved, steady)
    assert keeps or len(set(addresses)) < len(addresses), "no address was reused"


@pytest.mark.parametrize(("view", "most"), [("itself", 0), ("buffer", 0), ("tensor", 3)])
def test_old_parameters_are_freed(view, most):
    optimizer, references = tw.optim.Adam(), []
    for _ in range(50):
        weights = np.ones(3)
        optimizer.step(VIEWS[view](weights), np.ones(3))
        references.append(weakref.ref(weights))
    del weights
    assert sum(reference() is not None for reference in references) <= most
    optimizer.reset()
    assert all(reference() is None for reference in references)


def test_mapped_parameters_are_told_apart_and_can_be_closed():
    optimizer = tw.optim.Adam()
    with mmap.mmap(-1, 24) as a, mmap.mmap(-1, 24) as b:
        optimizer.step(np.frombuffer(a), np.ones(3))
        optimizer.step(np.frombuffer(b), np.ones(3))
        assert_refused(optimizer, np.frombuffer(a), np.ones(3))


def test_empty_parameters_have_no_state_to_mix():
    optimizer, empty = tw.optim.Adam(), [np.ones(0), np.ones(0)]
    optimizer.step(empty, empty)
    optimizer.step(empty[::-1], empty)
    assert optimizer.steps == 2


def test_plain_sgd_takes_arrays_in_turn_and_counts_each_call():
    optimizer, rows = tw.optim.SGD(lambda step: step), np.zeros((2, 1))
    for row in [*rows] * 2:
        optimizer.step(row, -np.ones(1))
    assert_array_equal(rows, [[0 + 2], [1 + 3]])


def test_loading_a_state_allows_going_back_to_an_earlier_array():
    optimizer, best = tw.optim.Adam(), np.ones(3)
    optimizer.step(best, np.ones(3))
    saved, later = optimizer.state_dict(), best.copy()
    optimizer.step(later, np.ones(3))
    optimizer.load_state_dict(saved)
    optimizer.step(best, np.ones(3))
    assert_array_equal(best, later)


def test_minimize_takes_a_projection_that_reuses_its_buffers():
    buffers = [np.empty(3), np.empty(3)]

    def project(x):
        buffers.reverse()
        return np.clip(x, 1, 2, out=buffers[0])

    result = tw.minimize(
        lambda x: x @ x, np.full(3, 2.0), jac=lambda x: 2 * x, method="adam", project=project
    )
    assert_allclose(result.x, 1)


def test_lr_may_be_a_schedule_and_may_change():
    weights, optimizer = np.zeros(1), tw.optim.SGD(tw.schedules.Step(1.0, every=2, factor=0.1))
    for _ in range(3):
        optimizer.step(weights, np.ones(1))
    optimizer.lr = 5
    optimizer.step(weights, np.ones(1))
    assert_allclose(weights, -7.1)
    with pytest.raises(AttributeError, match="momentum is fixed"):
        optimizer.momentum = 0.9


def read_only(array):
    array.flags.writeable = False
    return array


SHARED = np.ones(20)


@pytest.mark.parametrize(
    ("param", "grad", "message"),
    [
        (read_only(np.ones(4)), np.ones(4), "read-only"),
        (np.ones(4, int), np.ones(4), "dtype int64"),
        (np.ones(4, np.float16), np.ones(4), "dtype float16"),
        (np.ones(4), np.ones(4, int), r"grads\[1\] has dtype"),
        (np.ones(4), np.ones(5), "shape"),
        (np.ones((4, 1)), np.ones((4, 1)), "last step"),
        (np.ones(4, np.float32), np.ones(4, np.float32), "last step"),
        (np.ones(8)[::2], np.ones(4), "strided view"),
        (np.ones(4, ">f8"), np.ones(4), "byte order"),
        (np.zeros(33, np.uint8)[1:].view(np.float64), np.ones(4), "aligned"),
        (np.ones(4), np.ma.array(np.ones(4), mask=[0, 1, 0, 0]), "masked"),
        ([1.0] * 4, np.ones(4), "NumPy array"),
        (SHARED[:4], SHARED[3:7], "overlap"),
        (SHARED[8:12], np.ones(4), "overlap"),
        (np.ones(4), SHARED[8:12], "overlap"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_changes(param, grad, message):
    optimizer, good = tw.optim.Adam(), SHARED[10:13]
    optimizer.step([good, np.ones(4)], [np.ones(3), np.ones(4)])
    before = pickle.dumps((optimizer, SHARED, param))
    with pytest.raises((TypeError, ValueError), match=message):
        optimizer.step([good, param], [np.ones(3), grad])
    assert pickle.dumps((optimizer, SHARED, param)) == before


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"lr": -1}),
        ("SGD", {"lr": np.nan}),
        ("SGD", {"nesterov": True}),
        ("Adam", {"betas": (0.9, 1.0)}),
        ("Adam", {"betas": 0.9}),
        ("Adam", {"eps": -1}),
        ("Adadelta", {"rho": 2}),
        ("RMSprop", {"centered": "yes"}),
    ],
)
def test_a_bad_setting_is_refused_by_name(name, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        getattr(tw.optim, name)(**settings)


def through_state_dict(optimizer):
    fresh = type(optimizer)()
    fresh.load_state_dict(optimizer.state_dict())
    return fresh


@pytest.mark.parametrize("case", [*RULES, "adamw", "lion"])
@pytest.mark.parametrize(
    "save", [through_state_dict, copy.copy, copy.deepcopy, lambda o: pickle.loads(pickle.dumps(o))]
)
def test_resuming_gives_the_same_bits(case, save):
    name, settings = CASES[case]
    results = []
    for stop in (None, 0, 7):
        optimizer, weights = (
            getattr(tw.optim, name)(0.02, **settings),
            np.ones((30, 40), np.float32),
        )
        for step, gradient in enumerate(gradients((30, 40), 15, np.float32)):
            if step == stop:
                optimizer, weights = save(optimizer), weights.copy()
            optimizer.step(weights, gradient)
        results.append(weights)
    assert_array_equal(results[1:], [results[0]] * 2)


def test_reset_starts_afresh_on_other_shapes():
    optimizer, weights = tw.optim.Adam(0.1), np.zeros(5)
    optimizer.step(np.zeros(3), -np.ones(3))
    optimizer.reset()
    optimizer.step(weights, np.ones(5))
    assert_allclose(weights, -0.1)
    assert optimizer.steps == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3}, "upgrade thalweg"),
        ({"format": None}, "corrupt"),
        ({"optimizer": "SGD"}, "of SGD"),
        ({"state": [np.ones(3)]}, "corrupt"),
        ({"state": [np.ones(2), np.ones(2)]}, "corrupt"),
        ({"state": None}, "corrupt"),
        ({"clocks": np.full((1, 5), np.nan)}, "corrupt"),
        ({"steps": 0}, "corrupt"),
        ({"names": ["a", "b"]}, "corrupt"),
        ({"format": 1, "clock": np.full(5, np.inf)}, "corrupt"),
        ({"settings": {"eps": -1}}, "corrupt"),
    ],
)
def test_a_corrupt_or_future_state_is_refused(change, message):
    optimizer = tw.optim.Adam()
    optimizer.step(np.ones(3), np.ones(3))
    before = pickle.dumps(optimizer)
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(optimizer.state_dict() | change)
    assert pickle.dumps(optimizer) == before


@pytest.mark.parametrize("size", [50, 100_000])
def test_moments_flush_to_zero_and_the_callers_mode_is_kept(size):
    optimizer, weights = tw.optim.Adam(betas=(0.6, 0.6)), np.ones(size, np.float32)
    optimizer.step(weights, np.ones_like(weights))
    smallest = np.finfo(np.float32).smallest_normal
    for _ in range(220):
        optimizer.step(weights, np.zeros_like(weights))
        assert not any(0 < array[0] < smallest for array in optimizer._state)
    assert optimizer._state[0][0] == 0
    assert smallest / np.float32(4) > 0
    assert sys.float_info.min / float(size) > 0


def test_threads_that_share_an_optimizer_get_whole_steps_or_an_error():
    optimizer, weights, gradient = tw.optim.SGD(1.0), np.zeros(200_000), -np.ones(200_000)
    optimizer.step(weights, gradient)
    done = []

    def work():
        for _ in range(200):
            try:
                optimizer.step(weights, gradient)
                done.append(1)
            except RuntimeError:
                pass

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_array_equal(weights, len(done) + 1)
    assert optimizer.steps == len(done) + 1


def test_importing_optim_loads_no_heavy_library():
    code = "import sys, thalweg.optim; print(list({'scipy', 'sklearn'} & set(sys.modules)))"
    assert run_python(code) == "[]"
