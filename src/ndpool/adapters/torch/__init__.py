"""Tensors.

adapter.py picks a route. A plain tensor goes straight to filling.py, through autograd.py if it needs a
gradient. Whatever traces or transforms tensors sees the operators of operators.py in its place.
"""
