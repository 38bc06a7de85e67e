// The kernels that take one result at a time. They serve any problem, and mend the edges that others leave.
#include "ops/resample/kernels/signals.cuh"

namespace halotile::resample {

// Outputs that are left as they are.
struct Skipped {
  i64 first, count;
};

// LANES is 1, or a warp that shares out each output's terms.
template <typename T, int LANES>
__global__ void resample_each(const typename T::Sample* x, const typename T::StoredTap* h,
                              const typename T::Background* backgrounds, typename T::Sum* y,
                              const __grid_constant__ Resampling r, const __grid_constant__ Walk walk,
                              const Skipped skipped) {
  const i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x, threads = i64(gridDim.x) * blockDim.x;
  for (i64 piece = thread / LANES; piece < walk.pieces; piece += threads / LANES) {
    const Place place = walk.locate(piece);
    const i64 output = place.time + (place.time >= skipped.first ? skipped.count : 0);
    const Signal<T> signal{x + place.x, T::background(backgrounds, place)};
    auto sum = signal.template terms<LANES>(h, r, output, threadIdx.x % LANES);
    if constexpr (LANES > 1) sum = warp_sum(sum);
    if (threadIdx.x % LANES == 0) y[place.y + output * r.y_step] = sum + signal.background;
  }
}

struct Folding {
  i64 left, right, length, x_step, y_step;
  i64 period, mirror;  // Sample i recurs at i and at `mirror - i`, plus any number of periods. 0 where it does not.
  Mode mode;
};

// The transpose of extending a signal: each sample of y gathers its shares of the margins of x.
template <typename Sum>
__global__ void fold_margins(const Sum* x, Sum* y, const __grid_constant__ Folding f,
                             const __grid_constant__ Walk walk) {
  for (i64 piece = i64(blockIdx.x) * blockDim.x + threadIdx.x; piece < walk.pieces;
       piece += i64(gridDim.x) * blockDim.x) {
    const Place place = walk.locate(piece);
    const i64 own = place.time;
    const auto value = [&](i64 at) { return convert<wide_t<Sum>>(x[place.x + (at + f.left) * f.x_step]); };
    auto sum = value(own);
    const auto gather = [&](i64 first, i64 end, i64 step) {
      for (i64 at = first; at < end; at += step) {
        for_each_share(at, f.length, f.mode, [&](i64 position, double weight) {
          if (position == own) sum += value(at) * weight;
        });
      }
    };
    if (own < 2 || own >= f.length - 2) {  // These may have a share in all of a margin.
      gather(-f.left, 0, 1);
      gather(f.length, f.length + f.right, 1);
    } else if (f.period && min(own, f.length - 1 - own) <= max(f.left, f.right)) {
      for (int side = 0; side < (f.mirror ? 2 : 1); side++) {
        const i64 image = side ? f.mirror - own : own;
        gather(image - (image + f.left) / f.period * f.period, 0, f.period);
        gather(side ? image : image + f.period, f.length + f.right, f.period);
      }
    }
    y[place.y + own * f.y_step] = convert<Sum>(sum);
  }
}

}  // namespace halotile::resample
