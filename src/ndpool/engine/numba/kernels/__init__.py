"""The CPU kernels, each a function (settings, *arrays) in the language of vectors/.

A kernel loops over `k.worker.units()`, the coordinates in `k.grid` that fall to its thread. Where a length
is no multiple of the vector, the last vector is moved back and stores some results a second time.
"""
