from functools import partial

import attrs
import pytest


@pytest.fixture
def plant(paddle, monkeypatch):
    """`plant(name, faulty)` makes eager mode run `faulty(kernel, *arguments)` for an op."""
    from irtool.tools.eager.recording.recorder import Recorder

    planted, called = {}, Recorder.called

    def kernel(callee, *args, **kwargs):
        if paddle.in_dynamic_mode():
            return planted[callee.name](partial(callee.function, **kwargs), *args)
        return callee.function(*args, **kwargs)

    def with_faults(recorder, callee, args, kwargs):
        if callee.name in planted:
            callee = attrs.evolve(callee, function=partial(kernel, callee))
        return called(recorder, callee, args, kwargs)

    monkeypatch.setattr(Recorder, "called", with_faults)
    return planted.__setitem__
