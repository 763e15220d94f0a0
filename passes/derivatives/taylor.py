"""The pass `taylor`, which adds a program's higher derivatives along one direction to it."""

from irtool.ir import Builder, IRError
from irtool.ir.autodiff.activity import Activity
from irtool.ir.core.diagnostics import UsageError
from irtool.ir.core.program import Program
from irtool.passes.derivatives.first_order import free_suffix, prepare, tangent_inputs
from irtool.passes.derivatives.like_terms import collect_like_terms
from irtool.passes.derivatives.rates import Rates
from irtool.passes.derivatives.series import Taylor
from irtool.passes.pipeline import Names, define_pass

MAX_ORDER = 32
"""The factorial of a much higher order does not fit in float32."""


@define_pass("taylor", "derivative")
def taylor(
    program: Program, *, order: int = 2, of: Names = (), wrt: Names = (), suffix: str = "@D"
) -> None:
    """Taylor mode: add an input X@TANGENT for each `wrt`, and outputs Y@D1 to Y@DK for each `of`.

    They are the derivatives of Y(X + t X@TANGENT) at t = 0.

    order: K, from 1 to 32
    of, wrt: as for vjp
    suffix: what stands between an output's name and its order
    """
    if not 1 <= order <= MAX_ORDER:
        raise UsageError(f"the order of taylor must be from 1 to {MAX_ORDER}, but is {order}")
    tangent_suffix = free_suffix(program, "@TANGENT")
    results, sources, _ = prepare(program, of, wrt, ())
    wanted = {
        f"{name}{suffix}{k}": (value, k)
        for name, value in results.items()
        for k in range(1, order + 1)
    }
    if taken := sorted(wanted.keys() & program.outputs.keys()):
        hint = "choose another suffix, as in taylor{suffix=@E}"
        raise IRError(f"there is already an output named '{taken[0]}'", program.location, hint)
    ops, rates = list(program.block), Rates()
    activity = Activity(ops, sources.values(), results.values())
    with tangent_inputs(program, sources, tangent_suffix) as tangents:
        old = set(program.block)
        Taylor(activity, order, rates, tangents).through(ops)
        with Builder(program.block):
            found = [rates.dense(value, k) for value, k in wanted.values()]
        new = [op for op in program.block if op not in old]
        program.add_outputs(dict(zip(wanted, collect_like_terms(new, found))))
