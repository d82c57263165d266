"""A model file as a classifier in pixel space. Only `torch_*` modules and `twin/` import torch."""
