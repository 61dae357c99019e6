"""Nets and their weights, from their files and back."""
