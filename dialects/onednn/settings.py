"""The attributes that oneDNN ops have for int8 and bfloat16 arithmetic, which irtool refuses."""

from typing import Annotated

from irtool.dialects.pd_op.support.partial import among, only
from irtool.ir.core.attributes import FLOAT32, KINDS, list_of

PRECISION = among(KINDS[str], "", "float32")
ONES = only(list_of(FLOAT32), "a list of ones", lambda scales: set(scales) <= {1})

Precision = Annotated[str, PRECISION]
OnlyOnes = Annotated[tuple[float, ...], ONES]
