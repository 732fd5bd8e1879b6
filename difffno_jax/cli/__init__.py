"""The command line. JAX is imported only after the arguments are parsed."""
