// N-d overlap-save in one kernel: a team loads a tile, or two real ones, transforms them, multiplies by the filter's
// spectrum, and transforms back. Only the tiles and their outputs pass through global memory.
#include "ops/signal/kernels/boxes.cuh"
#include "ops/signal/kernels/team.cuh"

namespace halotile {

#define HT_TILE_PARAMETERS                                                                                \
  HT_CORRELATION_PARAMETERS, const __grid_constant__ Schedule schedule, const __grid_constant__ T tiling, \
      const i64 marks_at

// A team for each filter. Spare teams repeat the last one, into spare room.
template <typename C, typename T, typename Crew>
__global__ void __launch_bounds__(Crew::THREADS) transform_taps(HT_TILE_PARAMETERS) {
  using Real = typename C::Real;
  extern __shared__ __align__(16) char shared[];
  if (is_ruled_out<C>(scratch, g)) return;
  const i64 filter = i64(blockIdx.x) * Crew::COLUMNS + Crew::column();
  const Row<C> row(x, h, y, g, row_with_filter(filter, g));
  Points<Real> v;
  const auto taps = tiling.taps(0, row.h.start - h);
  access_of<C, T, Crew>(tiling, scratch, g, marks_at).load_taps(v, h, &taps);
  Crew::make_spectrum(v, reinterpret_cast<Complex<Real>*>(scratch + schedule.filters_at) + filter * Crew::SIZE, shared);
}

// With OWN_FILTER each team transforms its filter too, and keeps the spectrum in shared memory.
template <typename C, typename T, typename Crew, bool OWN_FILTER, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(Crew::THREADS, BLOCKS_PER_SM) correlate_tiles(HT_TILE_PARAMETERS) {
  using Real = typename C::Real;
  constexpr int TILES = PARTS<typename C::Sum>;
  extern __shared__ __align__(16) char shared[];
  __shared__ Box<T::RANK> samples[Crew::COLUMNS][TILES], outputs[Crew::COLUMNS][TILES];
  __shared__ i64 filters[Crew::COLUMNS];  // Each team's offset in h, or among the spectra.
  if (is_ruled_out<C>(scratch, g)) return;
  const int column = Crew::column();

  // To find a tile takes a tenth of the instructions of transforming it, so one member does it for all.
  if (const int part = Crew::member(); part < TILES) {
    const Turn turn = Crew::turn(schedule);
    const Row<C> row(x, h, y, g, g.first_row + turn.row);
    const unsigned tile = turn.transform * TILES + part;
    samples[column][part] = tiling.samples(tile, 0, row.x.start - x);
    outputs[column][part] = tiling.outputs(tile, 0, row.y - y, tiling.template y_steps<C>());
    if (part == 0) filters[column] = OWN_FILTER ? row.h.start - h : filter_of(turn.row, g) * Crew::SIZE;
  }
  __syncthreads();

  const auto access = access_of<C, T, Crew>(tiling, scratch, g, marks_at);
  Points<Real> v;
  Complex<Real>* spectrum;
  if constexpr (OWN_FILTER) {
    // Teams' spectra start in different banks.
    spectrum =
        reinterpret_cast<Complex<Real>*>(shared + Crew::EXCHANGE_BYTES) + column * (Crew::SIZE + 16 / Crew::COLUMNS);
    const auto taps = tiling.taps(0, filters[column]);
    access.load_taps(v, h, &taps);
    Crew::make_spectrum(v, spectrum, shared);
    __syncthreads();
  } else {
    spectrum = reinterpret_cast<Complex<Real>*>(scratch + schedule.filters_at) + filters[column];
  }
  access.load_samples(v, x, samples[column]);
  Crew::correlate(v, spectrum, shared);
  access.store(v, y, outputs[column]);
}

}  // namespace halotile
