"""Trains on two data sets that come with scikit-learn, in their raw units."""

import time

from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.model_selection import train_test_split

import thalweg as tw

SOLVERS = ["auto", "newton", "sgd", "momentum", "nesterov", "adagrad"]
SOLVERS += ["rmsprop", "adadelta", "adam", "adamax", "nadam"]

tw.show_config()

print("\nLogistic regression on the breast cancer data, whose columns range from 0.001 to 4,000\n")
X, X_test, y, y_test = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
least = tw.LogisticRegression(tol=1e-12).fit(X, y).history_["objective"][-1]
print(f"{'solver':<10}{'epochs':>7}{'ms':>8}{'above optimum':>15}{'test accuracy':>15}")
for solver in SOLVERS:
    start = time.perf_counter()
    model = tw.LogisticRegression(solver=solver, max_iter=5000, random_state=0).fit(X, y)
    milliseconds = 1000 * (time.perf_counter() - start)
    gap = max(model.history_["objective"][-1] / least - 1, 0)
    accuracy = model.score(X_test, y_test)
    print(f"{solver:<10}{model.n_iter_:>7}{milliseconds:>8.1f}{gap:>15.1e}{accuracy:>15.3f}")

print("\nRidge regression on the diabetes data, against the closed form\n")
X, y = load_diabetes(return_X_y=True, scaled=False)
print(f"{'solver':<10}{'coefficient error':>19}{'objective gap':>15}")
for solver in ("auto", "nadam"):
    distance = tw.cross_check(tw.Ridge(alpha=1.0, solver=solver, random_state=0).fit(X, y), X, y)
    print(f"{solver:<10}{distance.coef_error:>19.1e}{distance.objective_gap:>15.1e}")
