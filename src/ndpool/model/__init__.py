"""Describes the work: windows, reductions and calls. It imports no array library."""
