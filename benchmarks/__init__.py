"""irtool against its peers, on the same work in the same run. Run it as `python -m benchmarks`."""

import os

# Before NumPy and Paddle load. Child processes inherit it.
os.environ.update(
    OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", GLOG_minloglevel="2"
)
