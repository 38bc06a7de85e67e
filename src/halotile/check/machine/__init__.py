"""The machine: an interpreter with shadow memory, in C++, and its Python binding."""
