"""Internal: from ops to a `Program`. It allocates nothing and runs nothing."""
