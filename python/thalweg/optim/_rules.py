"""The optimizers. In the equations g is the gradient plus `weight_decay` times the weight w."""

from typing import Any

from ._optimizer import LearningRate, Optimizer


class SGD(Optimizer):
    """Gradient descent, with heavy-ball (Polyak 1964) or Nesterov (1983) momentum.

    b ← momentum·b + (1 − dampening)·g, starting from b = g
    w ← w − lr·b, or with `nesterov` w ← w − lr·(g + momentum·b)
    """

    def __init__(
        self,
        lr: LearningRate = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
        )
        if nesterov and (momentum == 0 or dampening != 0):
            raise ValueError("nesterov needs a momentum above zero and no dampening")
        if dampening != 0 and momentum == 0:
            raise ValueError("dampening needs a momentum above zero")

    def _kernel(self) -> tuple[str, dict[str, Any]]:
        name = "nesterov" if self.nesterov else "momentum" if self.momentum else "sgd"
        return name, {"beta1": self.momentum, "dampening": self.dampening}


class Adagrad(Optimizer):
    """AdaGrad (Duchi, Hazan and Singer 2011).

    s ← s + g²
    w ← w − lr / (1 + (t − 1)·lr_decay) · g / (√s + eps)
    """

    def __init__(
        self,
        lr: LearningRate = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            lr,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
            maximize=maximize,
        )

    def _kernel(self) -> tuple[str, dict[str, Any]]:
        return "adagrad", {"lr_decay": self.lr_decay}


class RMSprop(Optimizer):
    """RMSprop (Tieleman and Hinton 2012).

    v ← alpha·v + (1 − alpha)·g²; if `centered`, the square of the like mean of g is taken off
    b ← momentum·b + g / (√v + eps)
    w ← w − lr·b
    """

    def __init__(
        self,
        lr: LearningRate = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
            maximize=maximize,
        )

    def _kernel(self) -> tuple[str, dict[str, Any]]:
        name = "rmsprop" + "_centered" * self.centered + "_momentum" * (self.momentum > 0)
        return name, {"beta1": self.momentum, "beta2": self.alpha}


class Adadelta(Optimizer):
    """AdaDelta (Zeiler 2012).

    v ← rho·v + (1 − rho)·g²
    d = g·√((u + eps) / (v + eps)),  u ← rho·u + (1 − rho)·d²
    w ← w − lr·d
    """

    def __init__(
        self,
        lr: LearningRate = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(lr, rho=rho, eps=eps, weight_decay=weight_decay, maximize=maximize)

    def _kernel(self) -> tuple[str, dict[str, Any]]:
        return "adadelta", {"beta2": self.rho}


class _TwoMoments(Optimizer):
    def _betas(self) -> dict[str, Any]:
        return {"beta1": self.betas[0], "beta2": self.betas[1]}


class Adam(_TwoMoments):
    """Adam (Kingma and Ba 2015). With `amsgrad` (Reddi et al. 2018), the largest v so far is used.

    m ← β₁m + (1 − β₁)·g,  v ← β₂v + (1 − β₂)·g²
    w ← w − lr · m / (1 − β₁ᵗ) / (√(v / (1 − β₂ᵗ)) + eps)
    """

    def __init__(
        self,
        lr: LearningRate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(
            lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
            decoupled_weight_decay=decoupled_weight_decay,
        )

    def _kernel(self) -> tuple[str, dict[str, Any]]:
        return "amsgrad" if self.amsgrad else "adam", self._betas()


class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019).

    w ← (1 − lr·weight_decay)·w, and then Adam's step on the bare gradient
    """

    def __init__(
        self,
        lr: LearningRate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = True,
    ) -> None:
        super().__init__(
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            maximize=maximize,
            decoupled_weight_decay=decoupled_weight_decay,
        )


class Adamax(_TwoMoments):
    """AdaMax (Kingma and Ba 2015).

    m ← β₁m + (1 − β₁)·g,  u ← max(β₂u, |g| + eps)
    w ← w − lr · m / (1 − β₁ᵗ) / u
    """

    def __init__(
        self,
        lr: LearningRate = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(lr, betas=betas, eps=eps, weight_decay=weight_decay, maximize=maximize)

    def _kernel(self) -> tuple[str, dict[str, Any]]:
        return "adamax", self._betas()


class NAdam(_TwoMoments):
    """Nadam (Dozat 2016), with Adam's m and v.

    μₜ = β₁·(1 − 0.96^(t·momentum_decay) / 2),  Pₜ = μ₁⋯μₜ
    w ← w − lr · (μₜ₊₁m / (1 − Pₜ₊₁) + (1 − μₜ)·g / (1 − Pₜ)) / (√(v / (1 − β₂ᵗ)) + eps)
    """

    def __init__(
        self,
        lr: LearningRate = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            momentum_decay=momentum_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            maximize=maximize,
        )

    def _kernel(self) -> tuple[str, dict[str, Any]]:
        return "nadam", {**self._betas(), "anneal_factor": 0.96**self.momentum_decay}


class RAdam(_TwoMoments):
    """Rectified Adam (Liu et al. 2020), with Adam's m and v. It needs no warm-up.

    ρ∞ = 2 / (1 − β₂) − 1,  ρ = ρ∞ − 2t·β₂ᵗ / (1 − β₂ᵗ)
    r = √((ρ − 4)(ρ − 2)·ρ∞ / ((ρ∞ − 4)(ρ∞ − 2)·ρ))
    w ← w − lr · m / (1 − β₁ᵗ), times r·√(1 − β₂ᵗ) / (√v + eps) once ρ > 5
    """

    def __init__(
        self,
        lr: LearningRate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            maximize=maximize,
        )

    def _kernel(self) -> tuple[str, dict[str, Any]]:
        return "radam", self._betas()


class Lion(_TwoMoments):
    """Lion (Chen et al. 2023). Here g is the bare gradient, as the weight decay is decoupled.

    w ← (1 − lr·weight_decay)·w − lr · sign(β₁m + (1 − β₁)·g)
    m ← β₂m + (1 − β₂)·g
    """

    def __init__(
        self,
        lr: LearningRate = 1e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(lr, betas=betas, weight_decay=weight_decay, maximize=maximize)

    def _kernel(self) -> tuple[str, dict[str, Any]]:
        return "lion", {**self._betas(), "decoupled": True}


# The update rules by the names that `solver` and `method` take: the class and its fixed arguments.
NAMED: dict[str, tuple[Any, dict[str, Any]]] = {
    "sgd": (SGD, {}),
    "momentum": (SGD, {"momentum": 0.9}),
    "nesterov": (SGD, {"momentum": 0.9, "nesterov": True}),
    "adagrad": (Adagrad, {}),
    "rmsprop": (RMSprop, {}),
    "adadelta": (Adadelta, {}),
    "adam": (Adam, {}),
    "adamax": (Adamax, {}),
    "nadam": (NAdam, {}),
}
