"""The public data sets, found through THALWEG_DATA. Tests use them too."""

import functools
import gzip
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer

CLASSIFICATION = ("adult", "spambase", "higgs", "covertype", "letter")
REGRESSION = ("housing", "wine")
SPARSE = ("a9a", "agaricus", "sms")
NIST = (
    "Filip",
    "Longley",
    "NoInt1",
    "NoInt2",
    "Norris",
    "Pontius",
    *(f"Wampler{i}" for i in range(1, 6)),
)


def available() -> bool:
    return "THALWEG_DATA" in os.environ


def _path(name: str) -> Path:
    return Path(os.environ["THALWEG_DATA"]) / name


def _adult(test: bool) -> tuple[pd.DataFrame, pd.Series]:
    parts = [
        pd.read_csv(_path(f"tables/adult_{part}.csv.gz"), header=None, skipinitialspace=True)
        for part in ("train", "test")
    ]
    both = pd.concat(parts, keys=[False, True])
    X, y = pd.get_dummies(both.iloc[:, :-1]), both.iloc[:, -1].str.rstrip(".")
    chosen = both.index.get_level_values(0) == test
    return X[chosen], y[chosen]


def _split(
    name: str, target: int, skip: int = 0, **options: object
) -> tuple[pd.DataFrame, pd.Series]:
    frame = pd.read_csv(_path(f"tables/{name}"), **options).dropna().iloc[:, skip:]
    label = frame.columns[target]
    return pd.get_dummies(frame.drop(columns=label)), frame[label]


@functools.cache
def table(name: str) -> tuple[np.ndarray, np.ndarray]:
    """A table in its raw units, read-only. Class labels are 0, 1, 2 and so on."""
    X, y = {
        "adult": lambda: _adult(test=False),
        "adult_test": lambda: _adult(test=True),
        "spambase": lambda: _split("spambase.csv.gz", -1, header=None),
        "higgs": lambda: _split("higgs_train.tsv.gz", 0, header=None, sep="\t"),
        "covertype": lambda: _split("covertype_15k.csv.gz", -1, skip=1, header=None),
        "letter": lambda: _split("letter.csv.gz", 0, header=None),
        "housing": lambda: _split("california_housing.csv.gz", -2),
        "wine": lambda: _split("winequality_white.csv.gz", -1),
    }[name]()
    X = np.array(X, np.float64, order="C")
    y = np.array(y, np.float64) if name in REGRESSION else np.unique(y, return_inverse=True)[1]
    X.flags.writeable = y.flags.writeable = False
    return X, y


@functools.cache
def sparse(name: str) -> tuple[object, np.ndarray]:
    if name == "sms":
        frame = pd.read_csv(_path("sparse/sms_spam.tsv.gz"), sep="\t", header=None, quoting=3)
        return TfidfVectorizer().fit_transform(frame[1]), (frame[0] == "spam").to_numpy(np.int64)
    if name == "banking77":
        frame = pd.read_csv(_path("text/banking77.csv.xz"))
        return TfidfVectorizer().fit_transform(frame["text"]), pd.factorize(frame["category"])[0]
    with gzip.open(_path("sparse/a9a.gz" if name == "a9a" else "sparse/agaricus.train.gz")) as file:
        X, y = load_svmlight_file(file)
    return X, (y > 0).astype(np.int64)


@functools.cache
def genes(name: str) -> tuple[np.ndarray, np.ndarray]:
    """The most variable gene of "golub" or "singh" as the target, and the others as columns."""
    X = pd.read_csv(_path(f"wide/{name}.csv.xz"), header=None).iloc[:, 1:].to_numpy(np.float64)
    target = X.var(axis=0).argmax()
    return np.ascontiguousarray(np.delete(X, target, axis=1)), X[:, target].copy()


@functools.cache
def questions() -> tuple[object, np.ndarray]:
    """TF-IDF of the words and word pairs of banking77, and whether the topic is a card."""
    frame = pd.read_csv(_path("text/banking77.csv.xz"))
    X = TfidfVectorizer(ngram_range=(1, 2)).fit_transform(frame["text"])
    return X, frame["category"].str.contains("card").to_numpy(np.int64)


def embeddings() -> tuple[np.ndarray, np.ndarray]:
    """Sentence embeddings of banking77, in float32, and its topics."""
    topics = pd.read_csv(_path("text/banking77.csv.xz"))["category"]
    return np.load(_path("text/banking77_minilm.npy")).astype(np.float32), pd.factorize(topics)[0]


def nist(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
    """X, y, the certified coefficients (any intercept first) and whether there is an intercept."""
    lines = _path(f"nist/{name}.dat").read_text().splitlines()
    found = (re.match(r"\s*B(\d+)\s+(\S+)\s+\S+\s*$", line) for line in lines[:60])
    certified = {int(match[1]): float(match[2]) for match in found if match}
    data = np.loadtxt(lines[60:])
    X = data[:, 1:]
    if X.shape[1] == 1:
        X = X ** np.arange(1, max(certified) + 1)
    return X, data[:, 0], np.array(list(certified.values())), 0 in certified
