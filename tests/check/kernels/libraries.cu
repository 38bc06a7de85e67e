// Correct kernels on NVIDIA's device libraries. Each runs as 4 blocks of 128 threads.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/atomic>
#include <cuda/barrier>

__global__ void tile_sum(const int* in, int* out, int n) {
  auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  int i = cg::this_grid().thread_rank(), sum = cg::reduce(tile, i < n ? in[i] : 0, cg::plus<int>());
  if (tile.thread_rank() == 0) atomicAdd(out, sum);
}

__global__ void wide_tile_sum(const int* in, int* out, int n) {
  auto tile = cg::tiled_partition<64>(cg::this_thread_block());
  int i = cg::this_grid().thread_rank(), sum = cg::reduce(tile, i < n ? in[i] : 0, cg::plus<int>());
  if (tile.thread_rank() == 0) atomicAdd(out, sum);
}

__global__ void coalesced_sum(const int* in, int* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n || in[i] == 0) return;
  auto group = cg::coalesced_threads();
  int sum = cg::inclusive_scan(group, in[i]);
  if (group.thread_rank() == group.size() - 1) atomicAdd(out, sum);
}

__device__ int staged[512];

__global__ void grid_sum(const int* in, int* out, int n) {
  auto grid = cg::this_grid();
  int i = grid.thread_rank();
  staged[i] = i < n ? in[i] : 0;
  for (int half = 256; half; half /= 2) {
    grid.sync();
    if (i < half) staged[i] += staged[i + half];
  }
  if (i == 0) *out = staged[0];
}

__device__ int flag;

__global__ void acquire_release_sum(const int* in, int* out, int n) {
  cuda::atomic_ref<int, cuda::thread_scope_device> lock(flag);
  if (threadIdx.x % 32) return;
  while (lock.exchange(1, cuda::memory_order_acquire)) {}
  for (int i = blockIdx.x * blockDim.x + threadIdx.x, end = min(i + 32, n); i < end; i++) *out += in[i];
  lock.store(0, cuda::memory_order_release);
}

__global__ void async_copy(const int* in, int* out, int n) {
  __shared__ int tile[128];
  auto block = cg::this_thread_block();
  int first = blockIdx.x * 128, count = min(128, n - first);
  cg::memcpy_async(block, tile, in + first, count * sizeof(int));
  cg::wait(block);
  if (int i = 127 - threadIdx.x; i < count) out[first + i] = tile[i];
}

__global__ void split_barrier_copy(const int* in, int* out, int n) {
  __shared__ int tile[128];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  int t = threadIdx.x, first = blockIdx.x * 128;
  if (t == 0) init(&barrier, 128);
  __syncthreads();
  if (first + t < n) tile[t] = in[first + t];
  barrier.wait(barrier.arrive());
  if (first + 127 - t < n) out[first + 127 - t] = tile[127 - t];
}
