"""Convolution of one to three spatial axes, and its gradients."""
