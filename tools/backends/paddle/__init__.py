"""PaddlePaddle as a back end."""
