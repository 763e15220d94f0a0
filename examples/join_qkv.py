"""Three products of one tensor as one product. `fold-weights` then joins the weights for good.

irtool opt examples/encoder --load examples/join_qkv.py --pass=join-qkv,fold-weights --check-each
"""

from irtool import Value, pd, rewrite_pass, rule


def are_matrices(wq: Value, wk: Value, wv: Value) -> bool:
    return all(weight.ndim == 2 and weight.type.static for weight in (wq, wk, wv))


@rule(lambda x, wq, wk, wv: (x @ wq, x @ wk, x @ wv), when=are_matrices)
def join(x: Value, wq: Value, wk: Value, wv: Value) -> list[Value]:
    joined = x @ pd.concat([wq, wk, wv], 1)
    q, k, v = pd.split(joined, [wq.shape[1], wk.shape[1], wv.shape[1]], joined.ndim - 1)
    return [q, k, v]


join_qkv = rewrite_pass("join-qkv", [join])
