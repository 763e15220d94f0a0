"""What a recording holds: versions of tensors, and the steps between them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from irtool.ir import Array
from irtool.tools.eager.isolation import Frame


class Site(NamedTuple):
    """Where in the user's code something happened."""

    frame: Frame | None = None
    layer: str | None = None  # as a phrase: "the sublayer '1' (LayerNorm)"


@attrs.define(eq=False)
class Memory:
    """What a tensor shares with its views."""

    first: "Node"
    writes: list[Any] = attrs.Factory(list)


@attrs.define(eq=False, repr=False)
class Node:
    """One version of a tensor, or a cotangent."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], Array] | None = None  # None if it was never seen
    producer: "Step | None" = None
    name: str | None = None
    memory: Memory | None = None
    is_hooked: bool = False  # Paddle differentiates it, and a hook shows its cotangents

    @property
    def array(self) -> Array:
        assert self.load is not None
        return self.load()

    @property
    def is_float(self) -> bool:
        return self.dtype.kind not in "biu"

    def fitted(self, gradient: Array) -> Array:
        """Paddle takes a gradient with more or fewer axes of size 1, as `add_n` gives one."""
        is_alike = gradient.squeeze().shape == tuple(size for size in self.shape if size != 1)
        return gradient.reshape(self.shape) if is_alike else gradient

    def unseen_like(self) -> "Node":
        return Node(self.shape, self.dtype)


class Use(NamedTuple):
    node: Node
    is_tracked: bool = False  # its `stop_gradient` was off
    cut: Site | None = None  # where the user's code turned that on


@attrs.define(eq=False, repr=False, kw_only=True)
class Step:
    uses: list[Use]
    results: list[Node | None] = attrs.Factory(list)
    site: Site = attrs.Factory(Site)

    @property
    def operands(self) -> list[Node]:
        return [use.node for use in self.uses]

    @property
    def title(self) -> str:
        raise NotImplementedError

    @property
    def base(self) -> "Step":
        """The forward step that it is a derivative of, or else itself."""
        return self

    @property
    def is_the_users(self) -> bool:
        """Is it a PyLayer or a custom op, and not one of Paddle's ops?"""
        return False

    def gives(self, results: Iterable[Node | None]) -> None:
        self.results = list(results)
        for node in filter(None, self.results):
            node.producer = self


@attrs.frozen
class Slot:
    """The place of an operand among a call's arguments."""

    index: int

    def __repr__(self) -> str:
        return f"x{self.index}"


@attrs.frozen
class Callee:
    """Something of Paddle's that computes tensors."""

    name: str  # in a report: "pd_op.tanh"
    path: str | None  # in Python: "paddle._C_ops.tanh". A PyLayer has none.
    function: Callable[..., Any]
    is_method: bool = False

    @property
    def is_in_place(self) -> bool:
        return self.name.endswith("_") and self.name != "Tensor.__getitem__"


@attrs.define(eq=False, repr=False, kw_only=True)
class Invocation(Step):
    """A call of an op, of a method of a tensor, or of a PyLayer."""

    callee: Callee
    args: tuple[Any, ...]  # with a slot for each operand
    kwargs: dict[str, Any]
    is_grad_enabled: bool
    no_grad_depth: int
    auto_cast: Any = None
    rewind: Callable[[], None] | None = None  # the generators, to before a call that may draw
    written: list[Node] = attrs.Factory(list)  # the results that replace an operand's data
    obstacle: str | None = None  # why it cannot be called again

    @property
    def title(self) -> str:
        return self.callee.name

    @property
    def is_the_users(self) -> bool:
        return self.callee.path is None


@attrs.define(eq=False, repr=False, kw_only=True)
class PyLayerCall(Invocation):
    inner: list[Step] = attrs.Factory(list)  # what its `forward` ran
    returned: list[Node | None] = attrs.Factory(list)  # by `forward`, for each result
    owner: Any = None  # the class

    @property
    def title(self) -> str:
        return f"the PyLayer {self.callee.name}"


@attrs.define(eq=False, repr=False, kw_only=True)
class Alias(Step):
    """The result has the operand's data."""

    cause: str
    cuts: bool
    owner: str | None = None  # the PyLayer whose result it is

    @property
    def title(self) -> str:
        return self.cause


@attrs.define(eq=False, repr=False, kw_only=True)
class Write(Step):
    """The first operand, with some elements replaced by those of the second in the same memory.

    The positions count through the flattened tensors. With none, all elements are replaced.
    """

    positions: tuple[Array, Array] | None = None

    @property
    def title(self) -> str:
        return "a write through a view"


@attrs.define(eq=False, repr=False, kw_only=True)
class Read(Step):
    """Python takes the numbers of a tensor, as `item()` and `numpy()` do."""

    @property
    def title(self) -> str:
        return "reading a tensor into Python"


class Accumulation(NamedTuple):
    """The `.grad` of a leaf."""

    before: Node | None
    after: Node | None


@attrs.define(eq=False, repr=False, kw_only=True)
class Backward(Step):
    """One run of autograd. The operands are the cotangents of the roots."""

    roots: list[Use]
    targets: list[Node] | None = None  # of `paddle.grad`, which gives a result for each
    blocked: list[Node] = attrs.Factory(list)
    creates_graph: bool = False
    retains_graph: bool = False
    standing: set[Node] = attrs.Factory(set)  # still in Paddle's graph, if it `creates_graph`
    seen: dict[Node, Node] = attrs.Factory(dict)  # the cotangents that hooks showed
    altered: dict[Node, Node] = attrs.Factory(dict)  # what the user's hooks made of those
    accumulations: dict[Node, Accumulation] = attrs.Factory(dict)

    @property
    def title(self) -> str:
        return "the backward pass"


@attrs.define(eq=False, repr=False, kw_only=True)
class Pull(Step):
    """The backward step of another. Its operands are that one's, and then the cotangents."""

    forward: Step
    tracked: tuple[bool, ...]  # which of the forward operands are differentiable
    of: tuple[int, ...]  # the forward results that have a cotangent
    wrt: tuple[int, ...]  # the forward operands that get one
    is_base_freed: bool = False  # Paddle had dropped the forward op, and so cuts its saved result

    @property
    def base(self) -> Step:
        return self.forward.base

    @property
    def order(self) -> int:
        return self.forward.order + 1 if isinstance(self.forward, Pull) else 1

    @property
    def title(self) -> str:
        base = self.base
        if type(base) is Invocation and base.title.startswith("pd_op.") and self.order <= 3:
            return (
                base.title.removesuffix("_")
                + ("_grad", "_double_grad", "_triple_grad")[self.order - 1]
            )
        what = "gradient" if self.order == 1 else f"derivative of order {self.order}"
        return f"the {what} of {base.title}"


@attrs.define(eq=False, repr=False, kw_only=True)
class Sum(Step):
    """The cotangent of a node, from its terms. If it `is_compared`, the result is Paddle's own."""

    node: Node
    is_compared: bool = False
    accumulates: bool = False  # into `.grad`

    @property
    def title(self) -> str:
        return "a sum of gradients"


@attrs.define(eq=False)
class Hook:
    """One of the user's, on the gradient of a node."""

    node: Node | None
    function: Callable[[Any], Any]
    site: Site
    change: tuple[Array, Array] | None = None  # a gradient that it took, and what it made of it
    has_acted: bool = False  # it gave another tensor, or wrote to its own
    saw_only_zeros: bool = True  # when it acted
    is_registered: bool = True  # until it is removed, or Paddle drops its tensor's graph
    is_followed: bool = True  # the recorded passes show what comes of its change


@attrs.define(eq=False)
class Recording:
    steps: list[Step] = attrs.Factory(list)
    inputs: dict[str, Node] = attrs.Factory(dict)
    outputs: dict[str, Use] = attrs.Factory(dict)
    weights: dict[Node, Any] = attrs.Factory(dict)  # with their tensors
    leaves: dict[Node, Any] = attrs.Factory(dict)  # all that get a `.grad`
    hooks: list[Hook] = attrs.Factory(list)
    hooked_before: set[Node] = attrs.Factory(set)  # leaves that had a hook when it began
    escapes: dict[Node, Site] = attrs.Factory(dict)  # computed by something that was not recorded
    overwritten: dict[Node, Step] = attrs.Factory(dict)  # by the PyLayer or custom op that read it
    layers: list[Any] = attrs.Factory(list)
    living: Callable[[], dict[int, Node]] = dict  # the present node of each tensor, by its `id`
    has_update: bool = False  # an optimizer took a step
    seconds: float = 0

    @property
    def passes(self) -> list[Backward]:
        return [step for step in self.steps if isinstance(step, Backward)]

    @property
    def losses(self) -> list[Use]:
        """The roots of the passes that fill `.grad`."""
        return [root for step in self.passes if step.targets is None for root in step.roots]

    @property
    def input_arrays(self) -> dict[str, Array]:
        return {name: node.array for name, node in self.inputs.items()}


def flattened(steps: Sequence[Step]) -> Iterator[Step]:
    """With what each PyLayer ran before the PyLayer."""
    for step in steps:
        if isinstance(step, PyLayerCall):
            yield from flattened(step.inner)
        yield step
