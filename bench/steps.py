"""One optimizer step, called from Python."""

import itertools
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator

import numpy as np

import thalweg as tw

from .harness import Result, installed, seconds

# name: (class in thalweg and PyTorch, its settings, optax's function, its settings)
OPTIMIZERS = {
    "SGD": ("SGD", {}, "sgd", {}),
    "momentum": ("SGD", {"momentum": 0.9}, "sgd", {"momentum": 0.9}),
    "Nesterov": (
        "SGD",
        {"momentum": 0.9, "nesterov": True},
        "sgd",
        {"momentum": 0.9, "nesterov": True},
    ),
    "Adagrad": ("Adagrad", {}, "adagrad", {}),
    "RMSprop": ("RMSprop", {}, "rmsprop", {}),
    "Adadelta": ("Adadelta", {}, "adadelta", {}),
    "Adam": ("Adam", {}, "adam", {}),
    "AMSGrad": ("Adam", {"amsgrad": True}, "amsgrad", {}),
    "AdamW": ("AdamW", {}, "adamw", {}),
    "Adamax": ("Adamax", {}, "adamax", {}),
    "NAdam": ("NAdam", {}, "nadam", {}),
    "RAdam": ("RAdam", {}, "radam", {}),
    "Lion": ("Lion", {}, "lion", {"weight_decay": 0.0}),
}
SIZES = {
    "100": [100],
    "10k": [10_000],
    "100k": [100_000],
    "1M": [10**6],
    "30M": [3 * 10**7],
    "200 × 500": [500] * 200,
}
LR = 1e-3


def numpy_step(name: str, w: np.ndarray, g: np.ndarray) -> Callable[[], None]:
    """In place, with no temporaries, and with the scalars of a late step folded into constants."""
    m, v, u, t = (np.zeros_like(w) for _ in range(4))

    def average(mean: np.ndarray, values: np.ndarray, decay: float, squared: bool = False) -> None:
        mean *= decay
        np.multiply(values, 1 - decay, out=t)
        mean += np.multiply(t, values, out=t) if squared else t

    def descend(numerator: np.ndarray, squares: np.ndarray | None = None) -> None:
        if squares is not None:
            numerator = np.divide(numerator, np.add(np.sqrt(squares, out=t), 1e-8, out=t), out=t)
        np.subtract(w, np.multiply(numerator, LR, out=t), out=w)

    def momentum() -> None:
        np.add(np.multiply(m, 0.9, out=m), g, out=m)
        descend(np.add(np.multiply(m, 0.9, out=t), g, out=t) if name == "Nesterov" else m)

    def adadelta() -> None:
        average(v, g, 0.9, squared=True)
        np.divide(np.add(u, 1e-6, out=m), np.add(v, 1e-6, out=t), out=m)
        np.multiply(np.sqrt(m, out=m), g, out=m)
        average(u, m, 0.9, squared=True)
        descend(m)

    def adamax() -> None:
        average(m, g, 0.9)
        np.maximum(np.multiply(u, 0.999, out=u), np.add(np.abs(g, out=t), 1e-8, out=t), out=u)
        descend(np.divide(m, u, out=t))

    def lion() -> None:
        np.sign(np.add(np.multiply(m, 9, out=u), g, out=u), out=u)
        average(m, g, 0.99)
        descend(u)

    def adam() -> None:
        average(m, g, 0.9)
        average(v, g, 0.999, squared=True)
        if name == "AdamW":
            np.multiply(w, 1 - 1e-5, out=w)
        mean = np.add(np.multiply(m, 9, out=u), g, out=u) if name == "NAdam" else m
        descend(mean, np.maximum(u, v, out=u) if name == "AMSGrad" else v)

    return {
        "SGD": lambda: descend(g),
        "momentum": momentum,
        "Nesterov": momentum,
        "Adagrad": lambda: descend(g, np.add(v, np.square(g, out=t), out=v)),
        "RMSprop": lambda: (average(v, g, 0.99, squared=True), descend(g, v)),
        "Adadelta": adadelta,
        "Adamax": adamax,
        "Lion": lion,
    }.get(name, adam)


def torch_step(
    name: str, params: list[np.ndarray], grads: list[np.ndarray], mode: str
) -> Callable[[], object] | None:
    import torch

    kind, settings, _, _ = OPTIMIZERS[name]
    if kind == "Lion" or (mode == "fused" and kind not in ("SGD", "Adagrad", "Adam", "AdamW")):
        return None
    tensors = [torch.from_numpy(param) for param in params]
    for tensor, grad in zip(tensors, grads, strict=True):
        tensor.grad = torch.from_numpy(grad)
    return getattr(torch.optim, kind)(tensors, lr=LR, **settings, **{mode: True}).step


def optax_step(name: str, params: list[np.ndarray], grads: list[np.ndarray]) -> Callable[[], None]:
    import jax
    import optax

    jax.config.update("jax_enable_x64", True)
    _, _, kind, settings = OPTIMIZERS[name]
    optimizer = getattr(optax, kind)(LR, **settings)

    def step(carry, grads):
        updates, state = optimizer.update(grads, carry[1], carry[0])
        return optax.apply_updates(carry[0], updates), state

    jitted = jax.jit(step, donate_argnums=0)
    grads, weights = ([jax.numpy.array(array) for array in arrays] for arrays in (grads, params))
    carry = jax.tree.map(jax.numpy.array, (weights, optimizer.init(weights)))

    def run() -> None:
        nonlocal carry
        carry = jitted(carry, grads)
        carry[0][0].block_until_ready()

    run()
    return run


def measure(name: str, label: str, dtype: type) -> Result:
    rng = np.random.default_rng(0)
    params, grads = (
        [rng.random(size, dtype) + dtype(0.5) for size in SIZES[label]] for _ in range(2)
    )
    kind, settings, _, _ = OPTIMIZERS[name]
    optimizer = getattr(tw.optim, kind)(LR, **settings)
    arguments = (params, grads) if len(params) > 1 else (params[0], grads[0])
    loops = [numpy_step(name, *pair) for pair in zip(params, grads, strict=True)]
    calls = {"NumPy": loops[0] if len(loops) == 1 else lambda: [loop() for loop in loops]}
    for mode in ("fused", "foreach") if installed("torch") else ():
        if step := torch_step(name, params, grads, mode):
            calls[f"PyTorch {mode}"] = step
    if installed("jax", "optax"):
        calls["optax"] = optax_step(name, params, grads)
    ours = seconds(lambda: optimizer.step(*arguments), 0.05, 3)
    peers = {peer: seconds(call, 0.05, 3 if peer != "NumPy" else 2) for peer, call in calls.items()}
    # Weights and state are read and written; the gradient is only read.
    traffic = sum(param.nbytes for param in params) * (3 + 2 * optimizer._native_rule.slots)
    notes = {"vs NumPy": round(peers["NumPy"] / ours, 1), "GB/s": round(traffic / ours / 1e9)}
    return Result(f"{name}, {label}, {dtype.__name__}", ours, peers, notes)


def clipped(label: str) -> Result:
    rng = np.random.default_rng(0)
    params, grads = ([rng.random(size, np.float32) for size in SIZES[label]] for _ in range(2))
    optimizer, peers = tw.optim.AdamW(LR), {}
    ours = seconds(lambda: optimizer.step(params, grads, max_norm=1.0), 0.05, 3)
    plain = seconds(lambda: optimizer.step(params, grads), 0.05, 3)
    if installed("torch"):
        import torch

        step = torch_step("AdamW", params, grads, "fused")
        tensors = step.__self__.param_groups[0]["params"]
        peers["PyTorch fused"] = seconds(
            lambda: (torch.nn.utils.clip_grad_norm_(tensors, 1.0), step()), 0.05, 3
        )
    return Result(
        f"AdamW with max_norm, {label}", ours, peers, {"vs unclipped": round(ours / plain, 2)}
    )


def zero_gradients() -> Result:
    """After thousands of zero gradients the moments have decayed through the denormal range."""
    weights, zeros, optimizer = (
        np.ones(10_000, np.float32),
        np.zeros(10_000, np.float32),
        tw.optim.Adam(betas=(0.9, 0.99)),
    )
    ones = np.ones_like(weights)

    def slowest(gradient: np.ndarray) -> float:
        return (
            max(timeit.repeat(lambda: optimizer.step(weights, gradient), number=300, repeat=40))
            / 300
        )

    ordinary, worst = slowest(ones), slowest(zeros)
    return Result(
        "Adam, 10k, slowest 300 of 12,000 zero gradients",
        worst,
        {},
        {"vs ordinary": round(worst / ordinary, 2)},
    )


def import_time() -> Result:
    code = "import numpy, timeit; print(timeit.timeit('import thalweg.optim', number=1))"
    times = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)]
    return Result("import thalweg.optim, after NumPy", min(times), {})


def run(quick: bool) -> Iterator[Result]:
    names, dtypes = (["Adam"], [np.float32]) if quick else (OPTIMIZERS, [np.float32, np.float64])
    for label, dtype, name in itertools.product(SIZES, dtypes, names):
        yield measure(name, label, dtype)
    yield from map(clipped, ["1M"] if quick else SIZES)
    yield zero_gradients()
    yield import_time()
