"""Estimates with 95% intervals. The same data always gives the same interval."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import libraries

libraries.require("scipy")

import numpy as np
from scipy import stats

RESAMPLES = 2000
FEWEST_ROUNDS = 5  # below this a bootstrap interval is far too narrow, so none is given


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        if self.low == self.high:
            return format(self.value, spec)
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


def bootstrap(groups: Sequence[Sequence[float]], statistic: Callable[..., Any]) -> Estimate:
    """A percentile interval for a statistic of several groups, each resampled on its own."""
    value = float(statistic(*groups, axis=-1))
    if min(map(len, groups)) < FEWEST_ROUNDS:
        return Estimate(value, value, value)
    rng = np.random.default_rng(0)
    found = stats.bootstrap(groups, statistic, n_resamples=RESAMPLES, method="percentile", rng=rng)
    low, high = found.confidence_interval
    return Estimate(value, float(low), float(high))


def median(values: Sequence[float]) -> Estimate:
    return bootstrap([values], np.median)


def mean_of_medians(groups: Sequence[Sequence[float]]) -> Estimate:
    """The geometric mean of each group's median."""

    def statistic(*samples: Any, axis: int) -> Any:
        return stats.gmean([np.median(sample, axis=axis) for sample in samples])

    return bootstrap(groups, statistic)


@functools.cache
def wilson(count: int, trials: int) -> Estimate:
    """A proportion with Wilson's score interval."""
    low, high = stats.binomtest(count, trials).proportion_ci(method="wilson")
    return Estimate(count / trials, float(low), float(high))
