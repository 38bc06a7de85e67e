// Small kernels for nsight_compare.py. Each runs as 2 blocks of 256 threads, on x and y of 65,536 floats.
#include <cuda_fp16.h>
#include <cuda_pipeline_primitives.h>
#include <mma.h>

#define KERNEL(name) extern "C" __global__ void name(const float* x, float* y)

constexpr int THREADS = 256;

__device__ unsigned id() { return blockIdx.x * THREADS + threadIdx.x; }
__device__ unsigned lane() { return threadIdx.x % 32; }
__device__ unsigned warp() { return threadIdx.x / 32; }
__device__ unsigned scrambled(unsigned i) { return i * i * 2654435761u >> 12; }

// Global memory.

template <typename T>
__device__ void copy(const float* x, float* y, unsigned from, unsigned to) {
  reinterpret_cast<T*>(y)[to] = reinterpret_cast<const T*>(x)[from];
}

KERNEL(global_dense) { copy<float>(x, y, id(), id()); }
KERNEL(global_misaligned) { copy<float>(x, y, id() + 1, id() + 3); }
KERNEL(global_stride_2) { copy<float>(x, y, 2 * id(), id()); }
KERNEL(global_stride_33) { copy<float>(x, y, id(), 33 * id()); }
KERNEL(global_reversed) { copy<float>(x, y, 1000 - id(), id()); }
KERNEL(global_broadcast) { copy<float>(x, y, warp(), id()); }
KERNEL(global_scattered) { copy<float>(x, y, scrambled(id()) % 1024, id()); }
KERNEL(global_bytes) { copy<char>(x, y, id() + 5, 3 * id()); }
KERNEL(global_64_bit) { copy<double>(x, y, id() + 1, 3 * id()); }
KERNEL(global_64_bit_broadcast) { copy<double>(x, y, id() % 4, id()); }
KERNEL(global_128_bit) { copy<float4>(x, y, id(), id()); }
KERNEL(global_128_bit_misaligned) { copy<float4>(x, y, id() + 1, id() + 1); }
KERNEL(global_128_bit_stride_2) { copy<float4>(x, y, 2 * id(), id()); }
KERNEL(global_128_bit_broadcast) { copy<float4>(x, y, id() % 8, id()); }
KERNEL(global_struct_of_3) { copy<float3>(x, y, id(), id()); }

KERNEL(global_some_lanes) {
  if (id() % 3 == 0 && lane() < 20) y[id()] = x[id()];
}

KERNEL(global_uneven_loop) {
  float sum = 0;
#pragma unroll 1
  for (unsigned i = 0; i < lane() % 5; i++) sum += x[i * 512 + id()];
  y[id()] = sum;
}

KERNEL(global_atomic_dense) { atomicAdd(y + id(), x[id()]); }
KERNEL(global_atomic_strided) { y[32768 + id()] = atomicExch(y + 16 * id(), 1.f); }
KERNEL(global_atomic_one_address) { atomicAdd(y, x[id()]); }

// Shared memory. Each kernel fills a tile with no conflicts, and then uses it in its own way.

template <typename T>
__device__ T* filled_tile(const float* x) {
  __shared__ float4 tile[4 * THREADS];
  for (int i = 0; i < 4; i++) tile[i * THREADS + threadIdx.x] = reinterpret_cast<const float4*>(x)[i * THREADS + id()];
  __syncthreads();
  return reinterpret_cast<T*>(tile);
}

template <typename T>
__device__ void read(const float* x, float* y, unsigned index) {
  reinterpret_cast<T*>(y)[id()] = filled_tile<T>(x)[index];
}

template <typename T>
__device__ void write(const float* x, float* y, unsigned index) {
  T* tile = filled_tile<T>(x);
  tile[index] = reinterpret_cast<const T*>(x)[id()];
  __syncthreads();
  reinterpret_cast<T*>(y)[id()] = tile[threadIdx.x];
}

KERNEL(shared_dense) { read<float>(x, y, 255 - threadIdx.x); }
KERNEL(shared_stride_2) { read<float>(x, y, 2 * threadIdx.x); }
KERNEL(shared_stride_3) { read<float>(x, y, 3 * threadIdx.x); }
KERNEL(shared_stride_32) { read<float>(x, y, 32 * lane()); }
KERNEL(shared_broadcast) { read<float>(x, y, lane() / 8 * 32); }
KERNEL(shared_scattered) { read<float>(x, y, scrambled(id()) % 4096); }
KERNEL(shared_bytes) { read<char>(x, y, 6 * threadIdx.x); }
KERNEL(shared_16_bit_column) { read<short>(x, y, 32 * lane() + warp()); }
KERNEL(shared_64_bit) { read<double>(x, y, threadIdx.x); }
KERNEL(shared_64_bit_stride_2) { read<double>(x, y, 2 * threadIdx.x); }
KERNEL(shared_64_bit_pairs) { read<double>(x, y, threadIdx.x / 2); }
KERNEL(shared_64_bit_halves_alike) { read<double>(x, y, lane() % 16); }
KERNEL(shared_64_bit_write) { write<double>(x, y, 4 * threadIdx.x); }
KERNEL(shared_64_bit_write_in_pairs) {
  double* tile = filled_tile<double>(x);
  tile[threadIdx.x / 2] = 0;
  __syncthreads();
  reinterpret_cast<double*>(y)[id()] = tile[threadIdx.x];
}

KERNEL(shared_128_bit) { read<float4>(x, y, threadIdx.x); }
KERNEL(shared_128_bit_stride_2) { read<float4>(x, y, 2 * threadIdx.x); }
KERNEL(shared_128_bit_broadcast) { read<float4>(x, y, warp()); }
KERNEL(shared_128_bit_pairs) { read<float4>(x, y, threadIdx.x / 2); }
KERNEL(shared_128_bit_quarters_alike) { read<float4>(x, y, lane() % 8); }
KERNEL(shared_128_bit_scattered) { read<float4>(x, y, scrambled(id()) % 1024); }
KERNEL(shared_128_bit_write) { write<float4>(x, y, 4 * threadIdx.x); }

KERNEL(shared_128_bit_some_lanes) {
  const float4* tile = filled_tile<float4>(x);
  if (lane() < 8 || lane() == 20) reinterpret_cast<float4*>(y)[id()] = tile[threadIdx.x];
}

// The assembler joins these four loads into one.
KERNEL(shared_run_of_4) {
  const float* run = filled_tile<float>(x) + 4 * threadIdx.x;
  y[id()] = run[0] + run[1] + run[2] + run[3];
}

KERNEL(shared_run_of_3) {
  const float* run = filled_tile<float>(x) + 4 * threadIdx.x;
  y[id()] = run[0] + run[1] + run[2];
}

KERNEL(shared_run_of_2) {
  const float* run = filled_tile<float>(x) + 4 * threadIdx.x;
  y[id()] = run[2] + run[3];
}

KERNEL(shared_run_with_a_hole) {
  const float* run = filled_tile<float>(x) + 8 * threadIdx.x;
  y[id()] = run[0] + run[2] + run[3];
}

KERNEL(shared_run_of_3_written) {
  float* tile = filled_tile<float>(x);
  for (int i = 0; i < 3; i++) tile[4 * threadIdx.x + i] = x[i * 512 + id()];
  __syncthreads();
  y[id()] = tile[threadIdx.x];
}

KERNEL(shared_run_of_halves) {
  const short* run = filled_tile<short>(x) + 4 * threadIdx.x;
  y[id()] = run[0] + run[1] * run[2] + run[3];
}

KERNEL(shared_atomic_maximum) { y[id()] = atomicMax(filled_tile<int>(x) + scrambled(id()) % 100, id()); }
KERNEL(shared_atomic_64_bit) { y[id()] = atomicExch(filled_tile<unsigned long long>(x) + threadIdx.x / 2, id()); }

KERNEL(shared_histogram) {
  int* bins = filled_tile<int>(x);
  atomicAdd(bins + scrambled(id()) % 64, 1);
  __syncthreads();
  y[id()] = bins[threadIdx.x];
}

KERNEL(shared_atomic_strided) { y[id()] = atomicExch(filled_tile<int>(x) + 4 * threadIdx.x, 1); }
KERNEL(shared_atomic_same_words) { y[id()] = atomicAdd(filled_tile<int>(x) + threadIdx.x / 4, id()); }
KERNEL(shared_atomic_count) { y[id()] = atomicAdd(filled_tile<int>(x) + scrambled(id()) % 64, 1); }

template <int PITCH>
__device__ void load_matrices(const float* x, float* y) {
  const unsigned row = __cvta_generic_to_shared(filled_tile<half>(x) + lane() % 16 * PITCH + lane() / 16 * 8);
  uint4 parts;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(parts.x), "=r"(parts.y), "=r"(parts.z), "=r"(parts.w)
               : "r"(row)
               : "memory");
  reinterpret_cast<uint4*>(y)[id()] = parts;
}

KERNEL(ldmatrix_unpadded) { load_matrices<64>(x, y); }
KERNEL(ldmatrix_padded) { load_matrices<72>(x, y); }

// Whole kernels.

template <int PITCH>
__device__ void transpose(const float* x, float* y) {
  __shared__ float tile[32][PITCH];
  for (int i = 0; i < 32; i += 8) tile[warp() + i][lane()] = x[(warp() + i) * 64 + blockIdx.x * 32 + lane()];
  __syncthreads();
  for (int i = 0; i < 32; i += 8) y[(blockIdx.x * 32 + warp() + i) * 32 + lane()] = tile[lane()][warp() + i];
}

KERNEL(transpose_unpadded) { transpose<32>(x, y); }
KERNEL(transpose_padded) { transpose<33>(x, y); }

KERNEL(reduction_interleaved) {
  __shared__ float sums[THREADS];
  sums[threadIdx.x] = x[id()];
  for (unsigned step = 1; step < THREADS; step *= 2) {
    __syncthreads();
    const unsigned index = 2 * step * threadIdx.x;
    if (index < THREADS) sums[index] += sums[index + step];
  }
  if (threadIdx.x == 0) y[blockIdx.x] = sums[0];
}

KERNEL(tiled_product) {
  __shared__ float left[16][16], right[16][16];
  const unsigned row = threadIdx.x / 16, column = threadIdx.x % 16;
  float sum = 0;
  for (int start = 0; start < 64; start += 16) {
    left[row][column] = x[(blockIdx.x * 16 + row) * 64 + start + column];
    right[row][column] = x[4096 + (start + row) * 16 + column];
    __syncthreads();
    for (int k = 0; k < 16; k++) sum += left[row][k] * right[k][column];
    __syncthreads();
  }
  y[id()] = sum;
}

KERNEL(stencil) {
  __shared__ float line[THREADS + 4];
  line[threadIdx.x] = x[id()];
  if (threadIdx.x < 4) line[THREADS + threadIdx.x] = x[id() + THREADS];
  __syncthreads();
  float sum = 0;
  for (int k = 0; k < 5; k++) sum += line[threadIdx.x + k] * x[1024 + k];
  y[id()] = sum;
}

template <typename T>
__device__ void copy_through_tile(const float* x, float* y, unsigned stride) {
  __shared__ T tile[2 * THREADS];
  __pipeline_memcpy_async(tile + stride * threadIdx.x, reinterpret_cast<const T*>(x) + id(), sizeof(T));
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  reinterpret_cast<T*>(y)[id()] = tile[stride * (255 - threadIdx.x)];
}

KERNEL(async_copy_32_bit) { copy_through_tile<float>(x, y, 2); }
KERNEL(async_copy_128_bit) { copy_through_tile<float4>(x, y, 1); }

__device__ void square_on_tensor_cores(const half* matrix, int pitch, float* result) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, half, row_major> left;
  fragment<matrix_b, 16, 16, 16, half, row_major> right;
  fragment<accumulator, 16, 16, 16, float> sums;
  load_matrix_sync(left, matrix, pitch);
  load_matrix_sync(right, matrix + 16, pitch);
  fill_fragment(sums, 0);
  mma_sync(sums, left, right, sums);
  store_matrix_sync(result, sums, 16, mem_row_major);
}

KERNEL(wmma_from_global) { square_on_tensor_cores(reinterpret_cast<const half*>(x), 64, y + id() / 32 * 256); }
KERNEL(wmma_from_shared) { square_on_tensor_cores(filled_tile<half>(x), 64, y + id() / 32 * 256); }

KERNEL(wmma_to_shared) {
  float* tile = filled_tile<float>(x);
  square_on_tensor_cores(reinterpret_cast<const half*>(tile), 40, tile + 1024 + warp() * 256);
  __syncthreads();
  y[id()] = tile[1024 + threadIdx.x];
}

template <int M, int N, typename Factor, typename Sum, typename Left, typename Right>
__device__ void multiply_add(const float* from, int pitch, nvcuda::wmma::layout_t layout, float* to) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, M, N, 16, Factor, Left> left;
  fragment<matrix_b, M, N, 16, Factor, Right> right;
  fragment<accumulator, M, N, 16, Sum> sums;
  load_matrix_sync(left, reinterpret_cast<const Factor*>(from), pitch);
  load_matrix_sync(right, reinterpret_cast<const Factor*>(from + 512), pitch);
  load_matrix_sync(sums, reinterpret_cast<const Sum*>(from + 1024), pitch, layout);
  mma_sync(sums, left, right, sums);
  store_matrix_sync(reinterpret_cast<Sum*>(to) + id() / 32 * 2048, sums, pitch, layout);
}

using Rows = nvcuda::wmma::row_major;
using Columns = nvcuda::wmma::col_major;
constexpr auto BY_ROWS = nvcuda::wmma::mem_row_major, BY_COLUMNS = nvcuda::wmma::mem_col_major;

KERNEL(wmma_global_by_columns) { multiply_add<16, 16, half, float, Columns, Columns>(x, 48, BY_COLUMNS, y); }
KERNEL(wmma_global_half_sums) { multiply_add<16, 16, half, half, Rows, Columns>(x, 32, BY_ROWS, y); }
KERNEL(wmma_global_tall) { multiply_add<32, 8, half, float, Rows, Columns>(x, 32, BY_ROWS, y); }
KERNEL(wmma_global_bytes) { multiply_add<16, 16, signed char, int, Rows, Columns>(x, 64, BY_ROWS, y); }
KERNEL(wmma_shared_by_rows) { multiply_add<16, 16, half, float, Rows, Columns>(filled_tile<float>(x), 32, BY_ROWS, y); }

KERNEL(wmma_shared_by_columns) {
  multiply_add<16, 16, half, float, Columns, Rows>(filled_tile<float>(x), 40, BY_COLUMNS, y);
}

KERNEL(wmma_shared_half_sums) {
  multiply_add<16, 16, half, half, Rows, Columns>(filled_tile<float>(x), 64, BY_ROWS, y);
}

KERNEL(wmma_shared_bytes) {
  multiply_add<16, 16, signed char, int, Rows, Columns>(filled_tile<float>(x), 64, BY_ROWS, y);
}
