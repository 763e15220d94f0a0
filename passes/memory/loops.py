"""The reverse derivative of a loop in bounded memory, for any number of trips.

The forward loop keeps no residuals. It pushes a *checkpoint* now and then: the number of a trip,
and the values that are carried into it. The backward loop pops the last one, and replays the trips
from there as an ordinary loop, whose ordinary gradient follows. Each stretch between two
checkpoints is as long as leaves room for its residuals, so all trips run once more.

When the checkpoints would crowd out the residuals, the forward loop stops pushing them. The
backward loop knows the number of trips, and cuts that last stretch by Griewank's binomial rule:
with c checkpoints, and each trip replayed t times, it can reverse C(c + t, t) stretches.

All this is reckoned as the program runs, so sizes of -1 count as what they turn out to be.
"""

from collections.abc import Iterable, Sequence

import attrs

from irtool.dialects import builtin, cf, pd
from irtool.dialects.pd_op.program.control import while_
from irtool.dialects.pd_op.support.formulas import Size, as_size, cast, scalar
from irtool.dialects.pd_op.support.loops import branch, loop, new_op, repeat
from irtool.dialects.replay import STATE, random_state, set_random_state
from irtool.ir import Builder, DType, Operation, TensorType, Value, VecType
from irtool.ir.autodiff.activity import Activity
from irtool.ir.autodiff.reverse import Backprop
from irtool.ir.autodiff.tables import BACKWARD_HOOKS
from irtool.ir.core.basis import basis
from irtool.ir.core.graph import StandIn
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.regions import add_result, captured, carry, links, values_read
from irtool.ir.core.traits import ChecksValues
from irtool.ir.core.types import byte_size, tensors
from irtool.passes.memory.amounts import has_known_size

_MIN_STATES = 4
"""The state in use, and three checkpoints. With fewer, the time is close to quadratic."""

_RESERVED = 16
"""Checkpoints that the forward loop leaves to the backward one. C(16 + 8, 8) is 735,471."""

_NEVER = -1
"""The trip at which the next checkpoint is due, once the forward loop has pushed its last."""


def obstacle_to_replay(op: Operation) -> Operation | None:
    """An op in the loop that must not run twice. A draw is repeated, and a check passes again."""
    effects = (inner for inner in op.walk() if inner.has_own_effects and not inner.is_random)
    return next((inner for inner in effects if not inner.definition.has(ChecksValues)), None)


def _unknown() -> Value:
    return StandIn(TensorType([], DType.int64))


def _known_bytes(values: Iterable[Value]) -> int:
    return sum(byte_size(part) for x in values for part in tensors(x.type) if part.static)


def _bytes(values: Iterable[Value]) -> Size:
    total: Size = 0
    for x in values:
        if has_known_size(x):
            total = total + _known_bytes([x])
        elif isinstance(x.type, VecType):
            total = total + _bytes(builtin.unpack(x))
        else:
            total = total + pd.numel(x) * x.dtype.numpy.itemsize
    return total


@attrs.frozen
class _Space:
    """In bytes: what a loop may keep, its carried values, and the residuals of one trip."""

    budget: Value
    state: Value
    trip: Value

    def room(self, checkpoints: Value) -> Value:
        """The trips whose residuals fit beside so many checkpoints and the state in use."""
        free = self.budget - (checkpoints + 1) * self.state
        return pd.maximum(free // pd.maximum(self.trip, 1), 1)

    def slots(self) -> Value:
        """The most checkpoints. A quarter is left to residuals, so that stretches stay long."""
        free = self.budget - pd.maximum(self.trip, self.budget // 4)
        return pd.maximum(free // pd.maximum(self.state, 1), _MIN_STATES) - 1

    def stride(self, checkpoints: Value, length: Value) -> Value:
        """Where to put the next checkpoint in a stretch that is too long."""
        slots = self.slots()
        free, trips, shortest = (
            cast(n, DType.float64)
            for n in (pd.maximum(slots - checkpoints, 1), length, self.room(slots))
        )
        replays, _ = loop(
            lambda _, reach: reach < trips,
            lambda t, reach: [t + 1, reach * (free + t + 1) / (t + 1)],
            [scalar(0, DType.float64), shortest],
        )
        first_part = cast(pd.ceil(trips * replays / (free + replays)), DType.int64)
        return pd.minimum(pd.maximum(first_part, self.room(checkpoints)), length - 1)


class CheckpointedLoop:
    """Making it builds the loop's gradient. `allot` must follow, once the budget is known."""

    def __init__(self, op: Operation, backprop: Backprop, inner: list["CheckpointedLoop"]) -> None:
        """`inner` gains the loops in this one, as their gradients are built."""
        self.op, self.inner = op, inner
        self.arguments = list(op.regions[0].arguments)
        self.draws = any(part.is_random for part in op.walk())
        self.inlet, self.outlet = cf.new_stack(op)
        self.budget, self.inner_budget = _unknown(), _unknown()
        self.residuals: list[Value] = []  # as values of the forward loop, where it has them
        self.handed_over: list[Value] = []  # the others, which come from its branches
        state, trip, trips, checkpoints = awaited = [_unknown() for _ in range(4)]
        self._build_backward(
            backprop, _Space(self.budget, state, trip + self.inner_budget), trips, checkpoints
        )
        for stand_in, value in zip(awaited, self._add_checkpoints()):
            stand_in.replace_uses(value)

    @property
    def least(self) -> int:
        """The smallest budget, as far as sizes are known."""
        own = _known_bytes([*self.arguments * _MIN_STATES, *self.residuals, *self.handed_over])
        return own + sum(loop.least for loop in self.inner)

    def allot(self, budget: int) -> None:
        """Half of what is to spare goes to the inner loops. Builds at the start of the program."""
        spare = (budget - self.least) // (2 * len(self.inner)) if self.inner else 0
        shares = [loop.least + spare for loop in self.inner]
        for inner, share in zip(self.inner, shares):
            inner.allot(share)
        self.budget.replace_uses(as_size(budget))
        self.inner_budget.replace_uses(as_size(sum(shares)))

    def _push(self, trip: Value, state: Sequence[Value]) -> None:
        cf.tuple_push.all(self.inlet, trip, *state, *([random_state()] if self.draws else []))

    def _pop(self) -> tuple[Value, Sequence[Value]]:
        like = [_unknown(), *self.arguments, *([StandIn(STATE)] if self.draws else [])]
        trip, *state = cf.pop_like(self.outlet, like)
        if self.draws:
            set_random_state.all(state.pop())
        return trip, state

    def _add_checkpoints(self) -> list[Value]:
        """Returns the most bytes of a state and of a trip, and the numbers of trips and pushes."""
        op, body = self.op, self.op.regions[0]
        measured = not all(
            map(has_known_size, (*self.arguments, *self.residuals, *self.handed_over))
        )
        with Builder.before(op):
            zero = as_size(0)
            trip, due, pushed = (carry(op, zero) for _ in range(3))
            sizes = [carry(op, zero), carry(op, zero)] if measured else self._sizes()

        def push() -> list[Value]:
            self._push(trip, self.arguments)
            space = _Space(self.budget, sizes[0], sizes[1] + self.inner_budget)
            room, slots = space.room(pushed), space.slots()
            is_last = pushed + 1 >= pd.minimum(slots - slots // 3, slots - _RESERVED)
            following = pd.where(is_last, as_size(_NEVER), trip + room)
            if measured:  # the first trip tells the sizes
                following = pd.where(trip > 0, following, trip + 1)
            return [following, pushed + 1]

        with Builder(body, body.first, op.location):
            updated = branch(pd.equal(trip, due), push, lambda: [due, pushed])
        with Builder.at_end(body):
            updated = [trip + 1, *updated]
            if measured:
                updated += map(pd.maximum, sizes, self._sizes())
        trips, _, checkpoints, *largest = [add_result(op, [value]) for value in updated]
        return [*(largest or sizes), trips, checkpoints]

    def _sizes(self) -> list[Value]:
        """The bytes of a state and of a trip. What only a branch can measure counts as a state."""
        state = _bytes(self.arguments)
        handed = [_known_bytes([x]) if has_known_size(x) else state for x in self.handed_over]
        return [as_size(state), as_size(sum(handed, _bytes(self.residuals)))]

    def _build_backward(
        self, backprop: Backprop, space: _Space, trips: Value, checkpoints: Value
    ) -> None:
        op = self.op
        active = [link for link in links(op) if link.targets[1] in backprop.activity]
        indices = [link.targets[0].index for link in active]
        outer = [x for x in captured(op) if x in backprop.activity]
        initial = [backprop.dense(link.targets[0]) for link in active]
        resumed = random_state() if self.draws else None
        builder = current_builder()
        backward = new_op(while_, [trips > 0])
        end, held = carry(backward, trips), carry(backward, checkpoints)
        seeds = [carry(backward, g, link.targets[1].type.plain) for g, link in zip(initial, active)]
        with Builder(backward.regions[0]):
            start, held, state = self._last_stretch(space, end, held - 1)
            inner = self._reverse(backprop, end - start, state, dict(zip(indices, seeds)), outer)
            yielded = [start, held, *(inner.dense(state[index]) for index in indices)]
            reached = [x for x in outer if x in inner.cotangents]
            for x in reached:
                with Builder(builder.block, backward):
                    zeros = basis().zeros_like(x)
                yielded.append(basis().add(carry(backward, zeros), inner.cotangents[x]))
            basis().terminate([start > 0])
        results = [add_result(backward, [value]) for value in yielded]
        for x, cotangent in zip([*(link.sources[0] for link in active), *reached], results[2:]):
            backprop.add(x, cotangent)
        if resumed is not None:
            set_random_state.all(resumed)

    def _last_stretch(
        self, space: _Space, end: Value, held: Value
    ) -> tuple[Value, Value, Sequence[Value]]:
        """Go on from the last checkpoint, and leave new ones, until the rest up to `end` fits."""

        def advance(start: Value, held: Value, *state: Value) -> list[Value]:
            self._push(start, state)
            stride = space.stride(held, end - start)
            return [start + stride, held + 1, *self._replay(stride, state, {})]

        def is_too_long(start: Value, held: Value, *_: Value) -> Value:
            return end - start > space.room(held)

        start, state = self._pop()
        start, held, *state = loop(is_too_long, advance, [start, held, *state])
        return start, held, state

    def _replay(
        self, count: Value, state: Sequence[Value], copies: dict[Value, Value]
    ) -> list[Value]:
        """A loop of so many trips. `copies` gains the copy of each value of the body."""
        body = self.op.regions[0]

        def trip(_: Value, *carried: Value) -> list[Value]:
            copies.update(zip(self.arguments, carried))
            with Builder.here() as scope:
                for part in body:
                    if not part.definition.terminator:
                        scope.insert(part.clone(copies))
                assert body.terminator is not None
                updated = [copies.get(x, x) for x in values_read(body.terminator)[1:]]
                scope.prune(updated)
            return updated

        return repeat(count, trip, state)

    def _reverse(
        self,
        backprop: Backprop,
        count: Value,
        state: Sequence[Value],
        seeds: dict[int, Value],
        outer: Sequence[Value],
    ) -> Backprop:
        """Replay a stretch, and build its plain gradient. Seeds are by position in the state."""
        copies: dict[Value, Value] = {}
        final = self._replay(count, state, copies)
        replay = final[0].op
        assert replay is not None
        inner = backprop.nested()
        sources = [*(state[index] for index in seeds), *outer]
        inner.activity = Activity([replay], sources, [final[index] for index in seeds])
        for index, seed in seeds.items():
            inner.add(final[index], seed)
        BACKWARD_HOOKS[while_](replay, inner)
        originals = {copy: value for value, copy in copies.items()}
        for push in replay.regions[0]:
            if push.definition is not cf.tuple_push:
                continue
            for x in values_read(push)[1:]:
                if x in originals:
                    self.residuals.append(originals[x])
                else:
                    self.handed_over.append(x)
        return inner
