"""Plain NumPy and SciPy versions of what thalweg computes. Nothing here calls thalweg's code."""

import numpy as np
import scipy.optimize
import scipy.sparse
from scipy.special import expit, log_softmax, xlogy


class Rule:
    """The update rules, written from their papers in PyTorch's conventions."""

    def __init__(self, name, lr, **settings):
        self.name, self.lr, self.settings = name, lr, settings
        self.t, self.m, self.v, self.u, self.product = 0, 0.0, 0.0, 0.0, 1.0

    def step(self, w, g):
        get = self.settings.get
        self.t += 1
        lr = self.lr(self.t - 1) if callable(self.lr) else self.lr
        g = -g if get("maximize") else g
        if self.name in ("AdamW", "Lion") or get("decoupled_weight_decay"):
            w = w * (1 - lr * get("weight_decay", 0.01 * (self.name == "AdamW")))
        else:
            g = g + get("weight_decay", 0) * w
        return w - lr * getattr(self, self.name.lower())(g, get)

    def sgd(self, g, get):
        momentum = get("momentum", 0)
        self.m = g if self.t == 1 else momentum * self.m + (1 - get("dampening", 0)) * g
        return g + momentum * self.m if get("nesterov") else self.m

    def adagrad(self, g, get):
        self.v = self.v + g**2
        root = np.sqrt(self.v + get("initial_accumulator_value", 0)) + get("eps", 1e-10)
        return g / root / (1 + (self.t - 1) * get("lr_decay", 0))

    def rmsprop(self, g, get):
        alpha = get("alpha", 0.99)
        self.v = alpha * self.v + (1 - alpha) * g**2
        self.u = alpha * self.u + (1 - alpha) * g
        root = np.sqrt(self.v - get("centered", False) * self.u**2) + get("eps", 1e-8)
        self.m = get("momentum", 0) * self.m + g / root
        return self.m

    def adadelta(self, g, get):
        rho, eps = get("rho", 0.9), get("eps", 1e-6)
        self.v = rho * self.v + (1 - rho) * g**2
        delta = np.sqrt(self.u + eps) / np.sqrt(self.v + eps) * g
        self.u = rho * self.u + (1 - rho) * delta**2
        return delta

    def _moments(self, g, get):
        beta1, beta2 = get("betas", (0.9, 0.999))
        self.m = beta1 * self.m + (1 - beta1) * g
        self.v = beta2 * self.v + (1 - beta2) * g**2
        return beta1, beta2

    def adam(self, g, get):
        beta1, beta2 = self._moments(g, get)
        self.u = np.maximum(self.u, self.v) if get("amsgrad") else self.v
        root = np.sqrt(self.u / (1 - beta2**self.t)) + get("eps", 1e-8)
        return self.m / (1 - beta1**self.t) / root

    adamw = adam

    def adamax(self, g, get):
        beta1, beta2 = self._moments(g, get)
        self.u = np.maximum(beta2 * self.u, np.abs(g) + get("eps", 1e-8))
        return self.m / (1 - beta1**self.t) / self.u

    def radam(self, g, get):
        beta1, beta2 = self._moments(g, get)
        mean, correction = self.m / (1 - beta1**self.t), 1 - beta2**self.t
        most = 2 / (1 - beta2) - 1
        rho = most - 2 * self.t * beta2**self.t / correction
        if rho <= 5:
            return mean
        rectifier = np.sqrt((rho - 4) * (rho - 2) * most / ((most - 4) * (most - 2) * rho))
        return mean * rectifier * np.sqrt(correction) / (np.sqrt(self.v) + get("eps", 1e-8))

    def lion(self, g, get):
        beta1, beta2 = get("betas", (0.9, 0.99))
        sign = np.sign(beta1 * self.m + (1 - beta1) * g)
        self.m = beta2 * self.m + (1 - beta2) * g
        return sign

    def nadam(self, g, get):
        beta1, beta2 = self._moments(g, get)
        decay = get("momentum_decay", 4e-3)
        now, later = (beta1 * (1 - 0.5 * 0.96 ** (t * decay)) for t in (self.t, self.t + 1))
        self.product *= now
        mean = later * self.m / (1 - self.product * later) + (1 - now) * g / (1 - self.product)
        return mean / (np.sqrt(self.v / (1 - beta2**self.t)) + get("eps", 1e-8))


def loss(name, y, s, parameter=None, smoothing=0.0):
    """Values and derivatives. `smoothing` rounds off a kink, by at most half of itself."""
    if name == "softmax":
        logs = log_softmax(s, axis=1)
        return -(y > 0).astype(float) * logs, np.exp(logs) - (y > 0)
    if name in ("hinge", "absolute_error", "quantile"):
        # Each is the largest a * u with a in an interval.
        u, sign = (1 - y * s, -y) if name == "hinge" else (s - y, 1)
        low, high = {"hinge": (0, 1), "absolute_error": (-1, 1)}.get(name) or (
            -parameter,
            1 - parameter,
        )
        a = np.clip(u / smoothing if smoothing else np.sign(u), low, high)
        return a * u - smoothing * a**2 / 2, a * sign
    if name == "squared_error":
        return (s - y) ** 2 / 2, s - y
    if name == "huber":
        r = s - y
        inside = np.abs(r) <= parameter
        return np.where(inside, r**2 / 2, parameter * (np.abs(r) - parameter / 2)), np.clip(
            r, -parameter, parameter
        )
    if name == "poisson":
        return np.exp(s) - y * s + xlogy(y, y) - y, np.exp(s) - y
    if name == "squared_hinge":
        return np.maximum(1 - y * s, 0) ** 2, -2 * y * np.maximum(1 - y * s, 0)
    if name == "modified_huber":
        a = np.clip(1 - y * s, 0, 2)
        return a * (2 * (1 - y * s) - a), -2 * y * a
    if name == "epsilon_insensitive":
        excess = np.abs(s - y) - parameter
        a = np.clip(excess / smoothing if smoothing else np.sign(excess), 0, 1)
        return a * excess - smoothing * a**2 / 2, a * np.sign(s - y)
    gain = {"log_loss": 1, "cross_entropy": 2}[name]
    return np.logaddexp(0, -gain * y * s), -gain * y * expit(-gain * y * s)


ROBUST = ("absolute_error", "epsilon_insensitive", "huber", "quantile")


class Problem:
    """Mean loss + l2/2 ‖w‖² + l1 ‖w‖₁, as an estimator's parameters state it."""

    def __init__(self, model, X, y, weights=None):
        self.X = X.astype(np.float64)
        weights = np.ones(len(y)) if weights is None else np.asarray(weights, float)
        total = weights.sum()
        self.shares = (weights / total)[:, None]
        settings, kind = model.get_params(), type(model).__name__
        self.intercept = settings["fit_intercept"]
        self.name = settings.get(
            "loss", "log_loss" if kind == "LogisticRegression" else "squared_error"
        )
        self.parameter = settings.get("quantile" if self.name == "quantile" else "epsilon")
        factors = (1, 1)
        if self.name in ROBUST:
            factors = self._follow_targets(np.asarray(y, float), weights, settings["alpha"])
        if kind == "LogisticRegression":
            strength, ratio = 1 / (settings["C"] * total), settings["l1_ratio"]
        elif kind.startswith("SGD"):
            strength = 1e-4 if settings["alpha"] == "auto" else settings["alpha"]
            strength *= settings["penalty"] is not None
            ratio = {"l1": 1, "elasticnet": settings["l1_ratio"]}.get(settings["penalty"], 0)
        else:
            strength, ratio = settings.get("alpha", 0) / total, 0
        self.l2, self.l1 = strength * (1 - ratio) * factors[0], strength * ratio * factors[1]
        if "class_weight" in settings:
            classes = np.unique(y)
            self.y = np.where(
                y[:, None] == (classes if len(classes) > 2 else classes[1:]), 1.0, -1.0
            )
            self.name = "softmax" if self.name == "log_loss" and len(classes) > 2 else self.name
        else:
            self.y = np.asarray(y, np.float64).reshape(len(y), -1)

    def _follow_targets(self, y, weights, alpha):
        """Set a default epsilon, and return the factors on a default L2 and L1 strength."""

        def median(values, shares):
            order = np.argsort(values)
            running = np.cumsum(shares[order])
            return values[order][np.searchsorted(running, running[-1] / 2)]

        if self.parameter == "auto":
            distances = np.abs(y - median(y, weights))
            self.parameter = 0.14826 * median(distances, weights * (distances > 0))
        if alpha != "auto":
            return 1, 1
        mean = np.average(y, weights=weights) * self.intercept
        deviation = np.sqrt(np.average((y - mean) ** 2, weights=weights))
        slope = min(self.parameter, deviation) if self.name == "huber" else 1
        return slope / deviation, slope

    def value(self, coef, intercept):
        coef = np.atleast_2d(np.asarray(coef, np.float64))
        values, _ = loss(self.name, self.y, self.X @ coef.T + intercept, self.parameter)
        return (
            (self.shares * values).sum()
            + self.l2 / 2 * (coef**2).sum()
            + self.l1 * np.abs(coef).sum()
        )

    def descend(self, rule, batch, epochs):
        """The textbook loop over rows in order. Returns the weights with the intercept last."""
        X = self.X.toarray() if scipy.sparse.issparse(self.X) else self.X
        X = np.column_stack([X, np.full(len(X), float(self.intercept))])
        weights = self.shares * len(X)
        w = np.zeros((self.y.shape[1], X.shape[1]))
        penalised = np.append(np.ones(X.shape[1] - 1), 0)
        for _ in range(epochs):
            for start in range(0, len(X), batch):
                rows = slice(start, start + batch)
                _, slopes = loss(self.name, self.y[rows], X[rows] @ w.T, self.parameter)
                w = rule.step(
                    w, (weights[rows] * slopes).T @ X[rows] / len(slopes) + self.l2 * penalised * w
                )
        return w

    def optimum(self):
        """The least value, by SciPy's L-BFGS-B in coordinates that even out the columns."""
        outputs, columns = self.y.shape[1], self.X.shape[1]
        kinked = self.name in ("hinge", "absolute_error", "quantile", "epsilon_insensitive")
        regression = self.name in ("squared_error", *ROBUST)
        size = self.y.std() if regression else 1.0
        start = self.y.mean(axis=0) * self.intercept
        start = (
            start
            if regression
            else np.log(start)
            if self.name == "poisson" and self.intercept
            else 0
        )
        unit = self.value(np.zeros((outputs, columns)), start)
        mean, basis = self._coordinates(self.l2 * size**2 / unit)
        basis = basis * size

        def unpack(x):
            z = x[outputs:].reshape(-1, outputs, columns)
            coef = (z[0] - z[1] if self.l1 else z[0]) @ basis
            return coef, (start + size * x[:outputs] - coef @ mean) * self.intercept

        def objective(x, smoothing):
            coef, intercept = unpack(x)
            with np.errstate(over="ignore", invalid="ignore"):
                values, slopes = loss(
                    self.name, self.y, self.X @ coef.T + intercept, self.parameter, smoothing
                )
            slopes = slopes * self.shares
            total = slopes.sum(axis=0) * self.intercept
            pull = ((self.X.T @ slopes).T - np.outer(total, mean) + self.l2 * coef) @ basis.T
            value = (self.shares * values).sum() + self.l2 / 2 * (coef**2).sum()
            if self.l1:
                cost = np.tile(self.l1 * basis.diagonal(), 2 * outputs)
                value, pull = value + cost @ x[outputs:], np.append(pull, -pull) + cost
            return value / unit, np.append(size * total, pull) / unit

        x = np.zeros(outputs * (1 + columns * (2 if self.l1 else 1)))
        bounds = [(None, None)] * outputs + [(0, None)] * (len(x) - outputs) if self.l1 else None
        options = {
            "maxiter": 400 if kinked else 5000,
            "maxcor": 30,
            "ftol": 1e-9 if kinked else 1e-15,
            "gtol": 1e-10,
        }
        for smoothing in (0.1 * size, 0.01 * size) if kinked else (0,):
            x = scipy.optimize.minimize(
                objective, x, (smoothing,), "L-BFGS-B", True, bounds=bounds, options=options
            ).x
        return self.value(*unpack(x))

    def _coordinates(self, ridge):
        """Column means, and a basis that whitens the columns or at least scales them."""
        X, shares = self.X, self.shares[:, 0]
        mean = X.T @ shares * self.intercept
        if scipy.sparse.issparse(X):
            spread = X.multiply(X).T @ shares - mean**2
            return mean, scipy.sparse.diags_array(1 / np.sqrt(spread + 10 * ridge + 1e-12))
        covariance = (X - mean).T @ ((X - mean) * self.shares) + 10 * ridge * np.eye(len(mean))
        scale = 1 / np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1))
        if self.l1:
            return mean, np.diag(scale)
        values, vectors = np.linalg.eigh(covariance * scale * scale[:, None])
        return mean, (vectors / np.sqrt(np.maximum(values, 1e-8))).T * scale


def gap(model, X, y, weights=None):
    """How far a fitted model's objective is above the least, relatively."""
    problem = Problem(model, X, y, weights)
    return problem.value(model.coef_, model.intercept_) / problem.optimum() - 1
