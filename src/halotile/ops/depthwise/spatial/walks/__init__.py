"""Planning the walk kernels. kernels/walks.cuh explains the words."""
