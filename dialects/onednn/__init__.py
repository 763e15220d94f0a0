"""The onednn_op dialect, which Paddle Inference's CPU passes produce."""
