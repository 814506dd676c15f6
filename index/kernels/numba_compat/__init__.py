"""Every use of the internals of Numba and llvmlite. Review this package when upgrading either."""
