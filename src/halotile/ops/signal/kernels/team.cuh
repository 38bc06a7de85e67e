// Transforms that fit in a block. The block holds 2^LOW of them as the columns of its Tile, and a team of threads works
// on each. Neighbouring threads are in different teams, so columns that are adjacent channels load whole sectors.
#pragma once
#include "ops/signal/kernels/correlation.cuh"
#include "ops/signal/kernels/fft.cuh"
#include "ops/signal/kernels/schedule.cuh"

namespace halotile {

template <int BITS, int LOW>
struct Team {
  static constexpr int SIZE = 1 << BITS, COLUMNS = 1 << LOW, MEMBERS = SIZE / POINTS;
  static constexpr int THREADS = MEMBERS * COLUMNS, WARPS = THREADS / WARP;
  static constexpr int EXCHANGE_BYTES = SIZE * COLUMNS * 17 / 2;
  static_assert(THREADS >= WARP && COLUMNS <= WARP);

  static HT_INLINE int column() { return threadIdx.x % COLUMNS; }
  static HT_INLINE int member() { return threadIdx.x / COLUMNS; }
  static HT_INLINE int position(int k) { return member() + k * MEMBERS; }  // Of v[k].

  // The last block may have columns to spare. They get a transform past the end of the first row.
  static HT_INLINE Turn turn(const Schedule& schedule) {
    const unsigned index = blockIdx.x * COLUMNS + column();
    return COLUMNS > 1 && index >= schedule.turns ? Turn{0, schedule.transforms.value} : schedule.turn(index);
  }

  // The mask of a member's points that come before a position.
  static HT_INLINE unsigned before(int end, int own = member()) {
    return (1u << min(unsigned(max(end - own + MEMBERS - 1, 0)) / MEMBERS, unsigned(POINTS))) - 1;
  }

  // Calls visit(first[position(k) * stride], k) for each k in the mask. UNIT promises a stride of 1.
  template <bool UNIT, typename T, typename Visit>
  static HT_INLINE void each_in(unsigned mask, T* first, i64 stride, Visit visit) {
    T* element = settled(first + member() * stride);
#pragma unroll
    for (int k = 0; k < POINTS; k++) {
      if (mask >> k & 1) visit(*element, k);
      element = UNIT ? element + MEMBERS : settled(element + MEMBERS * stride);
    }
  }

  template <typename R>
  static HT_INLINE Tile<R> tile(void* exchange) {
    return {exchange, BITS + LOW, LOW};
  }

  // Takes the conjugates of a filter's taps, and leaves what `correlate` multiplies by.
  template <typename R>
  static HT_INLINE void make_spectrum(Points<R>& v, Complex<R>* spectrum, void* exchange) {
    tile<R>(exchange).forward(v);
#pragma unroll
    for (int k = 0; k < POINTS; k++) spectrum[position(k)] = conjugate(v[k]) * (R(1) / SIZE);
  }

  template <typename R>
  static HT_INLINE void correlate(Points<R>& v, const Complex<R>* spectrum, void* exchange) {
    tile<R>(exchange).forward(v);
#pragma unroll
    for (int k = 0; k < POINTS; k++) v[k] = v[k] * spectrum[position(k)];
    tile<R>(exchange).inverse(v);
  }

  // The reductions give every member the same bits. A barrier must come between two uses of the same cells.
  template <typename T>
  using Cells = T[WARPS * COLUMNS];

  template <typename T>
  static HT_INLINE T sum(T value, Cells<T>& cells) {
    return reduce(value, cells, [](T a, T b) { return a + b; });
  }

  // Of integers, or of floats that are not negative.
  template <typename T>
  static HT_INLINE T largest(T value, Cells<T>& cells) {
    if constexpr (LOW == 0 && sizeof(T) == 4) {
      const auto of_warp = [](T own) {
        if constexpr (is_integer<T>) return __reduce_max_sync(ALL_LANES, own);
        if constexpr (!is_integer<T>) return warp_max(own);
      };
      if constexpr (WARPS == 1) return of_warp(value);
      publish(of_warp(value), cells);
      return of_warp(cells[threadIdx.x % WARPS]);
    } else {
      return reduce(value, cells, [](T a, T b) { return max(a, b); });
    }
  }

  // The first and the last position in any member's mask, or SIZE and -1.
  static HT_INLINE int2 ends(unsigned mask, Cells<int> (&cells)[2]) {
    const int negated_first = largest(mask ? -position(__ffs(mask) - 1) : -SIZE, cells[0]);
    return {-negated_first, largest(mask ? position(31 - __clz(mask)) : -1, cells[1])};
  }

  // The union of the masks of each RUN consecutive members.
  static constexpr int RUN = min_of(MEMBERS, WARP);
  static HT_INLINE unsigned union_of_run(unsigned mask, Cells<unsigned>& cells) {
    if constexpr (LOW == 0) return __reduce_or_sync(ALL_LANES, mask);
    constexpr int WARPS_OF_RUN = RUN * COLUMNS / WARP;
    mask = across_lanes<WARP>(mask, [](unsigned a, unsigned b) { return a | b; });
    if constexpr (WARPS_OF_RUN > 1) {
      publish(mask, cells);
#pragma unroll
      for (int i = 0; i < WARPS_OF_RUN; i++) mask |= cells[(member() / RUN * WARPS_OF_RUN + i) * COLUMNS + column()];
    }
    return mask;
  }

 private:
  template <typename T>
  static HT_INLINE void publish(T of_warp, Cells<T>& cells) {
    if (threadIdx.x % WARP < COLUMNS) cells[threadIdx.x / WARP * COLUMNS + column()] = of_warp;
    __syncthreads();
  }

  // Joins the values of a team's members among each LANES lanes.
  template <int LANES, typename T, typename Join>
  static HT_INLINE T across_lanes(T value, Join join) {
#pragma unroll
    for (int distance = LANES / 2; distance >= COLUMNS; distance /= 2) {
      if constexpr (is_complex<T>) {
        value = join(value,
                     {__shfl_xor_sync(ALL_LANES, value.re, distance), __shfl_xor_sync(ALL_LANES, value.im, distance)});
      } else {
        value = join(value, __shfl_xor_sync(ALL_LANES, value, distance));
      }
    }
    return value;
  }

  template <typename T, typename Join>
  static HT_INLINE T reduce(T value, Cells<T>& cells, Join join) {
    value = across_lanes<WARP>(value, join);
    if constexpr (WARPS == 1) return value;
    constexpr int LANES = min_of(WARPS * COLUMNS, WARP);
    publish(value, cells);
    value = cells[threadIdx.x % LANES];
#pragma unroll
    for (int i = LANES; i < WARPS * COLUMNS; i += LANES) value = join(value, cells[i + threadIdx.x % LANES]);
    return across_lanes<LANES>(value, join);
  }
};

}  // namespace halotile
