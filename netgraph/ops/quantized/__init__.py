"""Tensors of small integers that stand for real numbers: `real = (q - zero_point) * scale`."""
