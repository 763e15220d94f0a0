"""A rule that is subtly wrong: with sizes of -1, the ones may broadcast x.

irtool opt examples/ones.ir --load examples/wrong_rule.py --pass=drop-ones --check-each
irtool reduce examples/ones.ir --load examples/wrong_rule.py --pass=drop-ones
"""

from irtool import Value, rewrite_pass, rule, splat


@rule(lambda x, ones: x * ones, when=lambda x, ones: splat(ones) == 1 and x.type == ones.type)
def times_ones(x: Value) -> Value:
    return x


drop_ones = rewrite_pass("drop-ones", [times_ones])
