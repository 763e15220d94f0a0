"""Sharing the cases of a slow test between `make test` and `make test-thorough`."""

import pytest


def thorough(*cases):
    """These cases, marked to run only with the thorough tests."""
    return [pytest.param(case, marks=pytest.mark.thorough) for case in cases]


def some_quick(cases, every):
    """One case in `every` stays quick, starting with the first. The others are thorough."""
    return [
        pytest.param(case, marks=[pytest.mark.thorough] * bool(index % every))
        for index, case in enumerate(cases)
    ]


def seeds(quick, total):
    return [*range(quick), *thorough(*range(quick, total))]
