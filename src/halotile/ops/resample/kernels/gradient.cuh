// The filter's gradient: for each tap, the sum of dy[m] * conj(x[i]) over the pairs that it joins, in every signal.
//
// A tap's pairs recur once a period. A thread keeps one tap, and takes runs of periods. Neighbouring lanes have the
// same outputs and neighbouring samples. A second kernel adds the threads' parts in a fixed order.
#include "ops/resample/kernels/signals.cuh"

namespace halotile::resample {

struct Pairs {
  i64 period_outputs, period_samples;
  i64 phases, terms;  // The outputs of a period that exist, and the most taps that one has.
  i64 parts, run;
};

template <typename T>
__global__ void tap_gradient_parts(const typename T::Sample* x, const typename T::Sum* dy, typename T::Sum* parts,
                                   const __grid_constant__ Resampling r, const __grid_constant__ Walk walk,
                                   const Pairs pairs) {
  using Sum = typename T::Sum;
  const i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  i64 part = thread;
  const i64 term = pop(part, pairs.terms), phase = pop(part, pairs.phases);
  if (part >= pairs.parts) return;
  const i64 first_sample = r.sample_at(phase * r.down + r.offset) - term;
  const i64 periods = (r.outputs - phase + pairs.period_outputs - 1) / pairs.period_outputs;
  Sum total{};
  for (i64 piece = part; piece < walk.pieces; piece += pairs.parts) {
    const Place place = walk.locate(piece);
    const Signal<T> signal{x + place.x, Sum{}};
    const i64 period = place.time * pairs.run;
    const int count = clamp_to(periods - period, 0, pairs.run);
    const Sum* slopes = dy + place.y + (period * pairs.period_outputs + phase) * r.y_step;
    const i64 first = first_sample + period * pairs.period_samples, slope_step = pairs.period_outputs * r.y_step;
    const i64 last = first + (count - 1) * pairs.period_samples;
    Sum sum{};
    if (first >= 0 && last < r.length) {
#pragma unroll 8
      for (int n = 0; n < count; n++)
        sum += slopes[n * slope_step] * conjugate(signal.inside(r, first + n * pairs.period_samples));
    } else if (r.mode != Mode::ZEROS || (last >= 0 && first < r.length)) {
#pragma unroll 1
      for (int n = 0; n < count; n++) {
        const i64 at = first + n * pairs.period_samples;
        if (r.mode != Mode::ZEROS || (at >= 0 && at < r.length))
          sum += slopes[n * slope_step] * conjugate(signal.anywhere(r, at));
      }
    }
    total += sum;
  }
  parts[thread] = total;
}

// A warp for each of a part's sums. Taps that join no pair are left as they are.
template <typename Sum>
__global__ void tap_gradient_total(const Sum* parts, Sum* dh, const __grid_constant__ Resampling r, const Pairs pairs) {
  const i64 slot = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / WARP, slots = pairs.phases * pairs.terms;
  if (slot >= slots) return;
  wide_t<Sum> sum{};
  for (i64 part = threadIdx.x % WARP; part < pairs.parts; part += WARP)
    sum += convert<wide_t<Sum>>(parts[part * slots + slot]);
  sum = warp_sum(sum);
  const i64 position = slot / pairs.terms * r.down + r.offset;
  const i64 tap = position - (r.sample_at(position) - slot % pairs.terms) * r.up;
  if (threadIdx.x % WARP == 0 && tap < r.taps) dh[tap * r.h_step] = conjugate(convert<Sum>(sum * r.gain), r.conjugates);
}

}  // namespace halotile::resample
