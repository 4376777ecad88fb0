"""The CUDA backend. plan.py picks a strategy, source.py writes its code, and launch.py runs it through CuPy."""
