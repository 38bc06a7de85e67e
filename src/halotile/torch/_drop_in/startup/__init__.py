"""``halotile run`` puts this folder on PYTHONPATH, so its files load at the start of any Python.

They must be quick, need only the standard library until a client asks, and run on Pythons older than ours.
"""
