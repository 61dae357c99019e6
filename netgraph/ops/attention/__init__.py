"""Attention, and the positions that it sees."""
