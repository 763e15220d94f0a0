"""ONNX export, and ONNX Runtime as a back end."""

import os

# The runtime reads this when it is imported. A user who wants its telemetry sets it to 0.
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ.get("ORT_DISABLE_TELEMETRY") or "1"
