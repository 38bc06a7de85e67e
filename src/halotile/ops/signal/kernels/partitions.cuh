// Few outputs and many taps, as in a filter's gradient, at any rank. A block takes one tile of outputs and a share of
// the filter's partitions. It adds their products up as spectra, and so transforms back only once.
//
// Two real partitions ride in one transform: the real part of (x1 + i x2) * conj(h1 + i h2) is x1 h1 + x2 h2.
#include "ops/signal/kernels/boxes.cuh"
#include "ops/signal/kernels/team.cuh"

namespace halotile {

// Each of a row's `shares` leaves a gapless array of sums in the scratch memory.
struct Shares {
  i64 tiles, partitions, shares;
  i64 sums_at, marks_at;
};

template <typename C, typename T, typename Crew, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(Crew::THREADS, BLOCKS_PER_SM)
    sum_partitions(HT_CORRELATION_PARAMETERS, const __grid_constant__ Shares split, const __grid_constant__ T tiling) {
  using Sum = typename C::Sum;
  using Real = typename C::Real;
  static_assert(Crew::COLUMNS == 1);
  extern __shared__ __align__(16) char shared[];
  __shared__ Box<T::RANK> samples[WARP], taps[WARP];
  if (is_ruled_out<C>(scratch, g)) return;
  auto* const spectrum = reinterpret_cast<Complex<Real>*>(shared + Crew::EXCHANGE_BYTES);
  const Tile<Real> transform = Crew::template tile<Real>(shared);
  const auto access = access_of<C, T, Crew>(tiling, scratch, g, split.marks_at);
  i64 index = blockIdx.x;
  const unsigned tile = pop(index, split.tiles), share = pop(index, split.shares);

  Points<Real> total = {};
  int slot = 0;
  for (i64 first = share * PARTS<Sum>; first < split.partitions; first += split.shares * PARTS<Sum>) {
    __syncthreads();  // The last transform is done with the exchange, and everyone with the boxes.
    if (slot == 0) {
      // One warp finds the boxes for its next 32 partitions at once.
      if (const int lane = threadIdx.x; lane < WARP) {
        const i64 partition =
            min(first + lane / PARTS<Sum> * split.shares * PARTS<Sum> + lane % PARTS<Sum>, split.partitions);
        const Row<C> row(x, h, y, g, g.first_row + index);
        samples[lane] = tiling.samples(tile, partition, row.x.start - x);
        taps[lane] = tiling.taps(partition, row.h.start - h);
      }
      __syncthreads();
    }
    Points<Real> v;
    access.template load_taps<PARTS<Sum>>(v, h, taps + slot);
    Crew::make_spectrum(v, spectrum, shared);
    access.load_samples(v, x, samples + slot);
    __syncthreads();
    transform.forward(v);
#pragma unroll
    for (int k = 0; k < POINTS; k++) total[k] += v[k] * spectrum[Crew::position(k)];
    slot = (slot + PARTS<Sum>) % WARP;
  }

  transform.inverse(total);
  const auto outputs = tiling.outputs(tile, 0, (index * split.shares + share) * g.count, tiling.gapless_steps());
  access.template keep<1>(total, reinterpret_cast<Sum*>(scratch + split.sums_at), &outputs);
}

// In a fixed order. `lanes` threads, 1 or 32, share an output.
template <typename C, int RANK>
__global__ void add_shares(HT_CORRELATION_PARAMETERS, const __grid_constant__ Shares split,
                           const __grid_constant__ Shape<RANK> shape, const i64 lanes) {
  using Sum = typename C::Sum;
  if (is_ruled_out<C>(scratch, g)) return;
  const Digits<C> digits(scratch, g);
  const int lane = threadIdx.x % int(lanes);
  for (i64 i = thread_in_grid() / lanes; i < g.rows * g.count; i += threads_in_grid() / lanes) {
    i64 index = i, j[RANK];
    const i64 offset = shape.pop_output(index, j);
    const Sum* const sums = reinterpret_cast<Sum*>(scratch + split.sums_at) + index * (split.shares - 1) * g.count + i;
    Sum sum{};
#pragma unroll 4
    for (i64 share = lane; share < split.shares; share += lanes) sum += sums[share * g.count];
    if (lanes > 1) sum = warp_sum(sum);
    if (lane == 0) digits.put(Row<C>(x, h, y, g, g.first_row + index).y[offset], sum);
  }
}

}  // namespace halotile
