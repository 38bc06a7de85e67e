// The transforms read a NaN or infinity as 0, and raise a flag. If it is up, mark_windows gives NaN to each output
// that has such a factor in one of its products. Its work is in proportion to the arrays, however many there are.
#include "ops/depthwise/long/kernels/samples.cuh"

namespace halotile {

template <typename Flag>
__global__ void lower_flag(Flag* flag) {
  *flag = 0;
}

// Of a run of outputs, those up to `head` and those from `tail` on are spoilt.
struct Spoilt {
  int head, tail;

  // Output i of the run meets `width` elements from `start + i` on. The run is no longer than that, so each element
  // meets its first output or its last.
  template <typename In>
  HT_INLINE void search(const In& in, Row row, i64 length, i64 start, i64 width, int run) {
    const i64 end = min(start + width + run - 1, length);
#pragma unroll 4
    for (i64 at = max(start, 0ll) + threadIdx.x % WARP; at < end; at += WARP) {
      typename In::Gate factor{};
      if constexpr (is_given<typename In::Gate>) factor = in.gate[in.gate_steps.to(row) + at * in.gate_steps.position];
      if (isfinite(In::value(in.array[in.steps.to(row) + at * in.steps.position], factor))) continue;
      if (at - start < width) head = max(head, clamp_to(at - start, 0, run));
      if (at - start >= width) tail = min(tail, int(at - start - width + 1));
    }
  }
};

// A warp for each run of outputs, which is no longer than a or b.
template <typename A, typename B, typename Out>
__global__ void mark_windows(HT_SOURCE(A, a), HT_SOURCE(B, b), Out* out, const unsigned* flag, const int run, HT_JOB) {
  if (!*flag) return;
  const A of_a{a, job.a, a_gate, job.a_gate};
  const B of_b{b, job.b, b_gate, job.b};
  const i64 runs = ceil_div(job.outputs, run), warps = i64(gridDim.x) * blockDim.x / WARP;
  for (i64 item = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / WARP; item < runs * job.members.value * job.filters;
       item += warps) {
    i64 rest = item;
    const i64 first = pop(rest, runs) * run, newest = first + job.shift;
    const unsigned member = pop(rest, job.members.value), filter = rest;
    Spoilt spoilt{-1, run};
    for (unsigned term = 0; term < job.terms; term++) {
      spoilt.search(of_a, {filter, member, term}, job.length, newest - job.taps + 1, job.taps, run);
      spoilt.search(of_b, {filter, 0, term}, job.taps, newest - job.length + 1, job.length, run);
    }
    const int head = __reduce_max_sync(ALL_LANES, spoilt.head), tail = __reduce_min_sync(ALL_LANES, spoilt.tail);
    Out* const row = out + job.out.to({filter, member, 0});
    for (int i = threadIdx.x % WARP; i < clamp_to(job.outputs - first, 0, run); i += WARP) {
      if (i <= head || i >= tail) row[(first + i) * job.out.position] = convert<Out>(not_a_number<float>());
    }
  }
}

}  // namespace halotile
