// How the walk kernels cut up a convolution of channels-last volumes with a small filter. They stage nothing.
//
// A thread keeps to N adjacent channels, and its neighbours, the *lanes*, have the next ones. A *walk* takes it down a
// strip of WIDTH result columns, through a band of rows. Each *step* reads the next source rows once, and uses them for
// the LIVE steps' results that they reach. A step has STRIDE source rows, and UPSAMPLING result rows.
#pragma once
#include "ops/depthwise/spatial/kernels/sweep.cuh"

namespace halotile {

// An array whose channels are adjacent.
struct Pixels {
  i64 image_bytes, column_bytes;  // The second is between neighbours in a phase.
  int bytes[3], extents[3];
};

struct Walks {
  int channels;           // Of the result.
  int band, steps;        // Steps with results: of a band, and of a phase.
  int starts[3];          // Of the source, for the result's first position.
  unsigned count, parts;  // A group of channels has `count` walks, which `parts` blocks share.
  int walkers;            // In a block. Each has all its lanes.
  Divisor lanes, groups, fan_out;
  Divisor along[3], periods[3];  // Walks in a phase, and phases.
};

// A thread's place. One past the last channel or walker only helps its block.
template <int N>
struct Walker {
  unsigned part = blockIdx.x, number = threadIdx.x;
  int lane, first_of_group, channel;
  bool is_real;

  HT_INLINE explicit Walker(const Walks& walks) {
    lane = walks.lanes.pop(number);
    first_of_group = walks.groups.pop(part) * walks.lanes.value * N;
    channel = first_of_group + lane * N;
    is_real = number < walks.walkers && channel < walks.channels;
  }

  template <typename Visit>
  HT_INLINE void for_each_walk(const Walks& walks, Visit visit) const {
#pragma unroll 1
    for (unsigned i = part * walks.walkers + number; i < walks.count && is_real; i += walks.parts * walks.walkers)
      visit(i);
  }
};

// COUNT pixels of a thread's channels, as they come from memory.
template <typename T, int N, int COUNT>
struct Fetched {
  struct Values {
    sum_t<T> at[COUNT][N];
  };
  Pack<T, N> at[COUNT];

  // Once, and here: that frees these registers for the next fetch. The compiler would rather do it at each use.
  HT_INLINE Values widened() const {
    Values values;
#pragma unroll
    for (int i = 0; i < COUNT * N; i++) {
      auto& value = values.at[i / N][i % N] = at[i / N][i % N];
      if constexpr (sizeof(T) < 8) asm volatile("" : "+f"(value));
    }
    return values;
  }
};

template <typename T, typename S, int N>
struct Walk {
  using Planes = typename S::Planes;
  using Rows = typename S::Rows;
  using Columns = typename S::Columns;
  static_assert(Planes::UPSAMPLING == 1 && Planes::DILATION == 1 && Rows::DILATION == 1, "a step is adjacent rows");
  static constexpr int STRIDE = Rows::STRIDE, UP = Rows::UPSAMPLING, LIVE = ceil_div(Rows::TAPS, STRIDE* UP);
  static constexpr int REACH = Columns::reach(S::WIDTH), TAPS = Planes::TAPS * Rows::TAPS * Columns::TAPS;
  static_assert(REACH < 32, "a bit for each column");
  static constexpr bool PADS_WITH_ZEROS = S::BOUNDARY == Boundary::ZEROS;

  // A step's, by plane, row and column.
  using Sources = Fetched<T, N, Planes::TAPS * STRIDE * REACH>;
  using Results = Fetched<T, N, UP * S::WIDTH>;

  const Walks& walks;
  int image, first[3];  // Of the result: for rows, in step 0.
  int begin, end;       // The steps with results.

  HT_INLINE Walk(const Walks& walks, unsigned number) : walks(walks) {
    first[COLUMNS] = phases(COLUMNS).pop(number);
    first[COLUMNS] += walks.along[COLUMNS].pop(number) * S::WIDTH * period(COLUMNS);
    first[ROWS] = phases(ROWS).pop(number);
    first[PLANES] = S::IS_FLAT ? 0 : walks.along[PLANES].pop(number);
    begin = walks.along[ROWS].pop(number) * walks.band, end = min(begin + walks.band, walks.steps);
    image = number;
  }

  HT_INLINE Divisor phases(int axis) const {
    const Divisor& given = walks.periods[axis];
    return axis == PLANES ? Planes::period(given) : axis == ROWS ? Rows::period(given) : Columns::period(given);
  }
  HT_INLINE int period(int axis) const { return phases(axis).value; }

  // Whether the results that are so many steps old belong to this walk.
  HT_INLINE bool has_results(int step, int age) const { return unsigned(step - age - begin) < unsigned(end - begin); }

  // The tap row that joins a step's source row to a row of the results of that age. It may be past the last.
  static constexpr int tap_row(int age, int source_row, int result_row) {
    return age * STRIDE * UP + source_row + UP - 1 - result_row;
  }

  HT_INLINE int source_row(int step) const {
    return first[ROWS] * STRIDE + walks.starts[ROWS] + step * STRIDE * period(ROWS);
  }

  // False if the step reads nothing but zero padding.
  HT_INLINE bool has_sources(const Pixels& from, int step) const {
    const int row = source_row(step);
    return !PADS_WITH_ZEROS || (row + (STRIDE - 1) * period(ROWS) >= 0 && row < from.extents[ROWS]);
  }

  // The steps that a walk needs are LIVE - 1 more than those with results. These two leave out as many at either end,
  // where they lie in the padding.
  HT_INLINE int reading_begin(const Pixels& from) const {
    int step = begin;
#pragma unroll
    for (int i = 0; i < LIVE - 1; i++) step += !has_sources(from, step) && step < end;
    return step;
  }

  HT_INLINE int reading_end(const Pixels& from) const {
    int step = end + LIVE - 1;
#pragma unroll
    for (int i = 0; i < LIVE - 1; i++) step -= !has_sources(from, step - 1);
    return step;
  }

  // `array` points at the thread's first channel.
  HT_INLINE Sources load_sources(const T* array, const Pixels& from, int step) const {
    Sources sources;
    const int left = first[COLUMNS] * Columns::STRIDE / Columns::UPSAMPLING + walks.starts[COLUMNS];
    unsigned columns = ~0u;  // A bit for each that lies inside.
    if constexpr (PADS_WITH_ZEROS)
      columns =
          (1u << min(positions_in(from.extents[COLUMNS] - left), REACH)) - 1 & ~0u << min(positions_in(-left), REACH);
#pragma unroll
    for (int i = 0; i < Planes::TAPS * STRIDE; i++) {
      const int z =
          S::IS_FLAT ? 0 : first[PLANES] * Planes::STRIDE + walks.starts[PLANES] + i / STRIDE * period(PLANES);
      const int y = source_row(step) + i % STRIDE * period(ROWS);
      const bool is_read =
          step < end + LIVE - 1 && (S::IS_FLAT || is_inside(from, PLANES, z)) && is_inside(from, ROWS, y);
      unsigned wanted = is_read ? columns : 0;
      asm("" : "+r"(wanted));  // Or each column would be tested twice.
      const T* row = moved<S::BOUNDARY>(moved<S::BOUNDARY>(image_in(array, from), from, PLANES, z), from, ROWS, y);
      const T* pixel = moved(row, from, COLUMNS, left);
#pragma unroll
      for (int j = 0; j < REACH; j++, pixel = stepped(pixel, from.column_bytes)) {
        if constexpr (!PADS_WITH_ZEROS) pixel = moved<S::BOUNDARY>(row, from, COLUMNS, left + j * period(COLUMNS));
        sources.at[i * REACH + j] = Pack<T, N>::load_global_if(wanted & 1u << j, pixel);
      }
    }
    return sources;
  }

  // Calls visit(whether the result exists, row, column, its place in the array).
  template <typename P, typename Visit>
  HT_INLINE void for_each_result(P* array, const Pixels& to, int step, Visit visit) const {
    P* const top = moved(moved(image_in(array, to), to, PLANES, first[PLANES]), to, COLUMNS, first[COLUMNS]);
#pragma unroll
    for (int row = 0; row < UP; row++) {
      const int y = first[ROWS] + (step * UP + row - (UP - 1) - Rows::OFFSET) * period(ROWS);
      const bool has_row = has_results(step, 0) && unsigned(y) < unsigned(to.extents[ROWS]);
      const int columns = has_row ? positions_in(to.extents[COLUMNS] - first[COLUMNS]) : 0;
      P* pixel = moved(top, to, ROWS, y);
#pragma unroll
      for (int j = 0; j < S::WIDTH; j++, pixel = stepped(pixel, to.column_bytes)) visit(j < columns, row, j, pixel);
    }
  }

  HT_INLINE Results load_results(const T* array, const Pixels& to, int step) const {
    Results results;
    for_each_result(array, to, step, [&](bool exists, int row, int column, const T* pixel) {
      results.at[row * S::WIDTH + column] = Pack<T, N>::load_global_if(exists, pixel);
    });
    return results;
  }

  // For the results of one age: calls visit(result row, column, channel, tap number, sample).
  template <typename Visit>
  static HT_INLINE void for_each_product(const typename Sources::Values& sources, int age, Visit visit) {
#pragma unroll
    for (int i = 0; i < Planes::TAPS * STRIDE * UP; i++) {
      const int plane = i / (STRIDE * UP), source_row = i % STRIDE, result_row = i % UP;
      const int row = tap_row(age, source_row, result_row);
#pragma unroll
      for (int tap = 0; tap < Columns::TAPS; tap++) {
#pragma unroll
        for (int k = 0; k < S::WIDTH * N; k++) {
          const int at = Columns::source_of(k / N, tap);
          if (row < Rows::TAPS && at >= 0)
            visit(result_row, k / N, k % N, (plane * Rows::TAPS + row) * Columns::TAPS + tap,
                  sources.at[(plane * STRIDE + source_row) * REACH + at][k % N]);
        }
      }
    }
  }

 private:
  // Columns of a phase.
  HT_INLINE int positions_in(int length) const { return phases(COLUMNS).divide(max(length, 0) + period(COLUMNS) - 1); }

  static HT_INLINE bool is_inside(const Pixels& array, int axis, int at) {
    return !PADS_WITH_ZEROS || unsigned(at) < unsigned(array.extents[axis]);
  }

  template <typename P>
  HT_INLINE P* image_in(P* array, const Pixels& pixels) const {
    return (P*)((const char*)array + image * pixels.image_bytes);
  }

  template <Boundary BOUNDARY = Boundary::ZEROS, typename P>
  static HT_INLINE P* moved(P* pointer, const Pixels& array, int axis, int at) {
    return advance(pointer, sample_position<BOUNDARY>(at, array.extents[axis]), array.bytes[axis]);
  }
};

// Calls take(step, fetch(step).widened()) for each step. Each fetch starts AHEAD steps before it is needed.
template <int AHEAD, typename Fetch, typename Take>
HT_INLINE void for_each_step(int begin, int end, Fetch fetch, Take take) {
  decltype(fetch(0)) fetched[AHEAD];
#pragma unroll
  for (int i = 0; i < AHEAD; i++) fetched[i] = fetch(begin + i);
#pragma unroll 1
  for (int step = begin; step < end; step += AHEAD) {
#pragma unroll
    for (int i = 0; i < AHEAD; i++) {
      if (i && step + i >= end) return;
      const auto own = fetched[i].widened();
      fetched[i] = fetch(step + i + AHEAD);
      take(step + i, own);
    }
  }
}

}  // namespace halotile
