"""The settings that keep a fuzz test seeded and quick."""

from hypothesis import HealthCheck, settings

quick = settings(
    max_examples=200,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[*HealthCheck],
)
