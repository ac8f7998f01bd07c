from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ._base.types import Array

# A 2-D array, or the (data, indices, indptr, columns) of a CSR matrix.
_Source: TypeAlias = Array | tuple[Array, Array, Array, int]
# See `RowLoss` in _data/rows.py.
_RowLoss: TypeAlias = tuple[str, Array, Array | None, Array, Array, bool, bool, bool]
# See `Update`, `Iterate` and `Batches` in _solvers/stochastic/epoch.py.
_Update: TypeAlias = tuple[Rule, Array, Array | None, Array | None, bool, bool]
_Iterate: TypeAlias = tuple[Array, Array, Array]
_Batches: TypeAlias = tuple[int, list[float], bool, float, int | None]
# See `WideModel` and `WidePass` in _streams/wide.py.
_WideModel: TypeAlias = tuple[Array, float, float, Array, Array | None, Array, Array, float, float]
_WidePass: TypeAlias = tuple[
    int,
    float,
    int | None,
    int,
    Array | None,
    float,
    float,
    float,
    float,
    Array | None,
    float,
    float,
]

COMPILER: str
VERSION: str
LEAST_THREADED_STEP: int
SAFE_VALUE: float

class Rule:
    def __init__(
        self,
        name: str,
        beta1: float = ...,
        beta2: float = ...,
        eps: float = ...,
        dampening: float = ...,
        lr_decay: float = ...,
        anneal_factor: float = ...,
        weight_decay: float = ...,
        decoupled: bool = ...,
        maximize: bool = ...,
    ) -> None: ...
    @property
    def slots(self) -> int: ...

class Dataset:
    def __init__(self, x: _Source, y: Array | None, threads: int) -> None: ...
    def select(self, rows: Array | None, weights: Array | None) -> Dataset: ...
    def moments(self, threads: int) -> Array: ...
    def entry_moments(self, threads: int) -> Array: ...
    def entry_counts(self, threads: int) -> Array: ...
    def row_hashes(self, seed: int, threads: int) -> Array: ...

class ProximalNewton:
    def __init__(self, data: Dataset, loss: _RowLoss, threads: int) -> None: ...
    def improve(
        self,
        chosen: Array,
        l2: Array,
        l1: Array,
        model: Array,
        reduction: float,
        quadratic: bool,
        side: int,
    ) -> int: ...

class WideLearner:
    def learn(
        self, data: Dataset, loss: _RowLoss, model: _WideModel, steps: _WidePass
    ) -> tuple[int, float]: ...

class History:
    def conflicts(self, position: int, parameter: Array, /) -> bool: ...

def bind_step(
    rule: Rule,
    steps: Array,
    clocks: Array,
    history: History,
    state: tuple[Array, ...],
    shapes: Sequence[Sequence[int]],
    names: tuple[Any, ...],
    threads: int,
    /,
) -> Callable[[Any, Any, float, float | None], Any]: ...
def supported_targets() -> list[str]: ...
def choose_target(name: str, /) -> None: ...
def target() -> str: ...
def in_row_order(x: Array, threads: int) -> Array: ...
def small_labels(labels: Array, threads: int) -> tuple[list[int], Array]: ...
def widest_one_hot_block(data: Dataset, threads: int) -> tuple[int, int]: ...
def one_hot_gram(data: Dataset, first: int, end: int, centre: Array, threads: int) -> Array: ...
def predict(
    x: _Source, weights: Array, intercepts: Array, centre: Array | None, kind: int, threads: int
) -> Array | None: ...
def sums(
    data: Dataset,
    loss: _RowLoss,
    model: Array,
    with_gradient: bool,
    curvature: int,
    factor: float,
    threads: int,
    of_curvature: bool = ...,
) -> tuple[Array, Array, Array]: ...
def correction_sums(
    data: Dataset,
    loss: _RowLoss,
    model: Array,
    anchor: Array | None,
    step: Array,
    factor: float,
    threads: int,
) -> tuple[Array, Array]: ...
def intercept_sums(
    data: Dataset, loss: _RowLoss, model: Array, factor: float, threads: int
) -> tuple[Array, Array]: ...
def epoch(
    data: Dataset,
    loss: _RowLoss,
    update: _Update,
    iterate: _Iterate,
    batches: _Batches,
    threads: int,
) -> Array: ...
def local_sgd(
    data: Dataset,
    loss: _RowLoss,
    columns: tuple[Array, Array | None, Array, Array, Array],
    rounds: list[tuple[float, float, float]],
    curvatures: tuple[float, float],
    seed: int | None,
    scratch: Array,
    model: Array,
    threads: int,
) -> Array: ...
def project(work: Callable[[], object]) -> tuple[float, float, float]: ...
def damped(
    data: Dataset,
    centre: Array | None,
    scales: Array,
    sums: Array,
    least: float,
    curvatures: Array,
    rate: float,
) -> tuple[Dataset | None, float]: ...
def wide_record_width(outputs: int) -> int: ...
def wide_weights(model: _WideModel, columns: Array | None) -> Array: ...
def add_and_dot(
    target: Array, factor: float, addend: Array | None, other: Array, threads: int
) -> float: ...
def row_products(data: Dataset, centre: Array | None, weights: Array, threads: int) -> Array: ...
def column_products(data: Dataset, centre: Array | None, slopes: Array, threads: int) -> Array: ...
def row_squares(data: Dataset, centre: Array | None, scale: Array, threads: int) -> Array: ...
def weighted_gram(data: Dataset, weights: Array, threads: int) -> Array: ...
def sparse_squares(rows: tuple[Array, Array, Array, int]) -> Array: ...
def ascend_dual(
    rows: tuple[Array, Array, Array, int],
    squares: Array,
    terms: tuple[Array, Array, Array, Array | None],
    strengths: tuple[float, float],
    active: Array,
    slopes: Array,
    sums: Array,
    block: tuple[Array, ...],
    gap: float,
    budget: int,
    seed: int,
) -> int: ...

class Elimination:
    left: int
    def __init__(self, pattern: tuple[Array, Array, Array, int]) -> None: ...
    def factor(
        self, matrix: tuple[Array, Array, Array, int], diagonal: Array, rest: Array
    ) -> bool: ...
    def forward(self, vector: Array) -> Array: ...
    def backward(self, ordered: Array) -> Array: ...

def permutation(rows: int, seed: int) -> Array: ...
def cholesky(matrix: Array, threads: int) -> bool: ...
def cholesky_solve(factor: Array, lines: Array, threads: int) -> None: ...
def lasso_step(hessian: Array, l1: Array, gradient: Array, point: Array, threads: int) -> bool: ...
def evaluate_loss(
    name: str, target: Array, score: Array, parameter: float, slope: bool, threads: int
) -> Array | None: ...
