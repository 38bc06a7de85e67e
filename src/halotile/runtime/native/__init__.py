"""CPU kernels that ``te`` can't express, since they recurse, shuffle lanes or branch on their data.

Python code that computes with ``Value`` objects writes LLVM's text, which ``runtime/jit.py`` compiles.
Python's own loops therefore unroll, and those of ``Code`` run in the kernel. Nothing here is proved or
bounds-checked.
"""
