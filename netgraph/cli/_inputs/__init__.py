"""From the input files on a command line to the tensors that a net is fed."""
