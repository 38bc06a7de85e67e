// What real programs do, and the checker must not mistake.
#include "ordering.cuh"

static __global__ void keep_odd(int* list, int* count) {
  if (threadIdx.x % 2) list[atomicAdd(count, 1)] = threadIdx.x;
}

static __global__ void mark(int* marks, int* count) { marks[threadIdx.x] = 1, atomicAdd(count, 1); }

void counted_lists() {
  int *list, *marks, *count, host[N];
  cudaMalloc(&list, BYTES), cudaMalloc(&marks, BYTES), cudaMalloc(&count, 4);
  cudaMemset(count, 0, 4);
  keep_odd<<<1, N>>>(list, count);
  cudaMemcpy(host, list, BYTES, DOWN);  // warning unwritten-output spare room
  cudaMemset(count, 0, 4);
  mark<<<1, N / 2>>>(marks, count);
  cudaMemcpy(host, marks, BYTES, DOWN);  // error unwritten-output
}

__global__ void grow(int* tree, int node) {
  tree[node] = node;
  if (node < 8) grow<<<1, 1>>>(tree, 2 * node);
}

void a_pool_that_children_fill() {
  int *tree, host[N];
  cudaMalloc(&tree, BYTES);
  grow<<<1, 1>>>(tree, 1);
  cudaMemcpy(host, tree, BYTES, DOWN);  // warning unwritten-output child grids
}

typedef volatile int Latch;
struct Mailbox {
  bool was_open;
  int spare;
  Latch latch;
};

__global__ void look(bool* was_open, Latch* latch) {
  *was_open = latch[0];
  if (latch[-1]) *was_open = true;  // error uninitialized-read of mailbox
}

void a_flag_behind_a_typedef() {
  Mailbox* mailbox;
  cudaMallocHost(&mailbox, sizeof(Mailbox));
  mailbox->latch = 0;
  look<<<1, 1>>>(&mailbox->was_open, &mailbox->latch);
  mailbox->latch = 1;
}

void complain_without_end() {
  Scene s;
  set<<<4, N / 4>>>(s.a, 1);
  while (true) printf("%999d is wrong\n", 0);
}

int main(int count, char**) {
  if (count > 1) complain_without_end();
  counted_lists();
  a_pool_that_children_fill();
  a_flag_behind_a_typedef();
}
