"""Planning the box kernels. kernels/boxes.cuh explains the words."""
