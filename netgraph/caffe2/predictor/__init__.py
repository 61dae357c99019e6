"""Exporting a trained net for inference."""
