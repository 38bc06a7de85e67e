// One fault each, marked with its kind where it should be reported. Each runs as 2 blocks of 64 threads, with
// 128 floats in x and in y.
__device__ int global_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void one_past_the_end(const float* x, float* y) {
  y[global_index()] = x[global_index() + 1];  // error: out-of-bounds
}

__global__ void before_the_start(const float* x, float* y) {
  y[global_index() - 1] = x[global_index()];  // error: out-of-bounds
}

__global__ void into_the_next_shared_array(const float* x, float* y) {
  __shared__ float first[63], second[64];
  second[threadIdx.x] = 0;
  first[threadIdx.x] = x[threadIdx.x];  // error: out-of-bounds
  y[global_index()] = first[threadIdx.x] + second[threadIdx.x];
}

__global__ void into_the_next_local_array(const float* x, float* y) {
  float before[4] = {}, acc[4] = {}, after[4] = {};
  for (int i = 0; i <= 4; i++) acc[i] = x[i];  // error: out-of-bounds
  y[global_index()] = before[0] + acc[0] + after[0];
}

__device__ void fill(float* values, int count) {
  for (int i = 0; i < count; i++) values[i] = i;  // error: out-of-bounds
}
__global__ void overrun_in_a_callee(const float* x, float* y) {
  float acc[4], after[4] = {};
  fill(acc, 5);
  y[global_index()] = acc[0] + after[0] + x[0];
}

__global__ void constant_overrun(const float* x, float* y) {
  float acc[4] = {}, after[4] = {};
  acc[4] = x[0];  // error: out-of-bounds
  y[global_index()] = acc[0] + after[0];
}

// The optimiser would move this load under its guard.
__global__ void load_before_its_guard(const float* x, float* y) {
  float next = x[global_index() + 1];  // error: out-of-bounds
  y[global_index()] = global_index() + 1 < 128 ? next : 0;
}

__global__ void no_dynamic_shared(const float* x, float* y) {
  extern __shared__ float tile[];
  tile[threadIdx.x] = x[0];  // error: out-of-bounds
  y[global_index()] = 0;
}

__global__ void misaligned_vector(const float* x, float* y) {
  float4 four = *reinterpret_cast<const float4*>(x + 2);  // error: misaligned
  y[global_index()] = four.x + four.w;
}

// The optimiser would store a NaN.
__global__ void unset_accumulators(const float* x, float* y) {
  float acc[4];
  for (int i = 0; i < 4; i++) acc[i] += x[i];  // error: uninitialized-read
  y[global_index()] = acc[0] + acc[3];
}

__global__ void unset_sum(const float* x, float* y) {
  float sum;
  for (int i = 0; i < 4; i++) sum += x[i];  // error: uninitialized-read
  y[global_index()] = sum;
}

__global__ void unset_without_a_loop(const float* x, float* y) {
  float sum;
  sum += x[0];  // error: uninitialized-read
  y[global_index()] = sum;
}

__global__ void set_on_one_path(const float* x, float* y) {
  float value;
  if (threadIdx.x < 60) value = x[threadIdx.x];
  y[global_index()] = value;  // error: uninitialized-read
}

__global__ void unset_shared(const float* x, float* y) {
  __shared__ float tile[64];
  if (threadIdx.x < 60) tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  y[global_index()] = tile[63 - threadIdx.x];  // error: uninitialized-read
}

__global__ void adds_into_its_output(const float* x, float* y) {
  y[global_index()] += x[0];  // error: uninitialized-read
}

__global__ void shuffles_from_an_exited_lane(const float* x, float* y) {
  y[global_index()] = 0;
  if (threadIdx.x % 32 == 31) return;
  y[global_index()] = __shfl_down_sync(0xffffffff, x[threadIdx.x], 1);  // error: uninitialized-read
}

__global__ void copy_not_waited_for(const float* x, float* y) {
  __shared__ float tile[64];
  __pipeline_memcpy_async(tile + threadIdx.x, x + threadIdx.x, 4);  // error: uninitialized-read
  __pipeline_commit();
  __syncthreads();
  y[global_index()] = 2 * tile[threadIdx.x];
}

__global__ void skips_the_last(const float* x, float* y) {  // error: unwritten-output
  if (global_index() < 127) y[global_index()] = x[0];
}

__global__ void missing_barrier(const float* x, float* y) {
  __shared__ float tile[64];
  tile[threadIdx.x] = x[threadIdx.x];  // error: race
  y[global_index()] = 2 * tile[63 - threadIdx.x];
}

__global__ void counts_on_lanes_in_step(const float* x, float* y) {
  __shared__ volatile float tile[64];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  for (int step = 16; step; step /= 2) {
    if (threadIdx.x < step) tile[threadIdx.x] += tile[threadIdx.x + step];  // error: race
  }
  y[global_index()] = 0;
}

__global__ void warp_barrier_for_a_block(const float* x, float* y) {
  __shared__ float tile[64];
  tile[threadIdx.x] = x[threadIdx.x];  // error: race
  __syncwarp();
  y[global_index()] = tile[threadIdx.x ^ 32];
}

__device__ float total;
__device__ int flag;

__global__ void blocks_share_a_total(const float* x, float* y) {
  if (threadIdx.x == 0) total += x[1];  // error: race
  y[global_index()] = 0;
}

__global__ void atomic_of_too_narrow_a_scope(const float* x, float* y) {
  atomicAdd_block(&total, x[1]);  // error: race
  y[global_index()] = 0;
}

__global__ void flag_without_a_fence(const float* x, float* y) {
  y[global_index()] = 0;
  if (global_index() == 0) total = x[1], atomicExch(&flag, 1);
  if (global_index() != 64) return;
  while (!atomicAdd(&flag, 0)) {}
  y[64] = total;  // error: race
}

__global__ void two_barriers(const float* x, float* y) {
  if (threadIdx.x < 32) {
    __syncthreads();  // error: barrier-divergence
    y[global_index()] = x[0];
  } else {
    __syncthreads();
    y[global_index()] = 1;
  }
}

__global__ void shuffle_in_a_branch(const float* x, float* y) {
  float value = x[threadIdx.x];
  if (threadIdx.x < 16) value = __shfl_xor_sync(0xffffffff, value, 1);  // error: barrier-divergence
  __syncthreads();
  y[global_index()] = value;
}

// The optimiser would step a 64-bit pointer, and never wrap.
__global__ void signed_wrap(const float* x, float* y) {
  const float* far = x - (1ll << 31);
  for (int row = 32768; row < 32769; row++) {
    int index = row * 65536 + threadIdx.x;  // error: index-overflow
    y[global_index()] = far[index];
  }
}

__global__ void unsigned_wrap_back_inside(const float* x, float* y) {
  unsigned row = 65536 * blockIdx.x, width = 65536;
  y[global_index()] = x[row * width + threadIdx.x];  // error: index-overflow
}

__global__ void null_pointer(const float* x, float* y) {
  const float* source = threadIdx.x == 5 ? nullptr : x;
  y[global_index()] = *source;  // error: invalid-pointer
}

__global__ void use_after_free(const float* x, float* y) {
  float* own = (float*)malloc(4);
  free(own);
  *own = y[global_index()] = x[0];  // error: invalid-pointer
}

__global__ void failed_assertion(const float* x, float* y) {
  assert(x[threadIdx.x] < 50);  // error: assertion
  y[global_index()] = 0;
}

__global__ void exits_before_a_barrier(const float* x, float* y) {
  y[global_index()] = x[0];
  if (threadIdx.x > 40) return;
  __syncthreads();  // warning: barrier-divergence
}

__global__ void all_write_one_value(const float* x, float* y) {
  flag = 1;  // warning: race
  y[global_index()] = x[0];
}

__global__ void ignores_its_input(const float* x, float* y) {  // warning: unused-argument
  y[global_index()] = 0;
}
