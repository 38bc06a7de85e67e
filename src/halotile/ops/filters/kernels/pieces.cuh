// One thread's share of loading a box or storing a tile: the same few columns, on one line after another.
#pragma once
#include "ops/common/pack.cuh"
#include "ops/common/ptx.cuh"
#include "ops/filters/kernels/filter.cuh"

namespace halotile {

template <typename T, int N = VECTOR<T>>
struct alignas(min_of(N * sizeof(T), 16)) Run {
  T at[N];
};

// The start of a line that is not in the array. Its upper word tells it from any real one.
constexpr i64 NOWHERE = i64(1ull << 63);
HT_INLINE bool is_somewhere(i64 start) { return int(start >> 32) != int(NOWHERE >> 32); }

struct Lines {
  const i64* starts;  // The bytes to each line in the array. NOWHERE follows the last.
  int count, first, step;
  int pitch_bytes;  // In shared memory.

  // Calls visit(starts, places) for BATCH lines at a time, with their bytes in the array and in shared memory.
  template <int BATCH, typename Visit>
  HT_INLINE void in_batches(Visit visit) const {
#pragma unroll 1
    for (int line = first; line < count; line += BATCH * step) {
      i64 own[BATCH];
      int places[BATCH];
#pragma unroll
      for (int l = 0; l < BATCH; l++)
        own[l] = starts[min(line + l * step, count)], places[l] = (line + l * step) * pitch_bytes;
      visit(own, places);
    }
  }
};

// COUNT pieces of N adjacent elements each. T is the array's type.
template <typename T, typename Sum, int N, int COUNT>
struct Pieces {
  char *in_array[COUNT], *in_box[COUNT];
  bool exists[COUNT];

  HT_INLINE void set(int i, bool is_wanted, const T* element, Sum* place) {
    exists[i] = is_wanted, in_array[i] = (char*)element, in_box[i] = reinterpret_cast<char*>(place);
    asm("" : "+l"(in_array[i]));  // Or the compiler would work it out again for every line.
    __builtin_assume(__isGlobal(in_array[i]));
  }

  // Copies are only started.
  HT_INLINE void load(const Lines& lines) const {
    constexpr int BATCH = ceil_div(sizeof(T) < 4 ? 8 : 4, COUNT);
    lines.in_batches<BATCH>([&](const i64(&starts)[BATCH], const int (&places)[BATCH]) {
      Run<T, N> samples[BATCH][COUNT];
      each<BATCH>([&](int l, int i) {
        const bool is_wanted = exists[i] & is_somewhere(starts[l]);
        if constexpr (is_same<T, Sum>) {
          copy_async_if<N * sizeof(T)>(is_wanted, in_box[i] + places[l], in_array[i] + starts[l]);
        } else if (is_wanted) {
          samples[l][i] = *reinterpret_cast<const Run<T, N>*>(in_array[i] + starts[l]);
        }
      });
      each<BATCH>([&](int l, int i) {
        if (is_same<T, Sum> || !(exists[i] & is_somewhere(starts[l]))) return;
        Run<Sum, N> values;
#pragma unroll
        for (int n = 0; n < N; n++) values.at[n] = convert<Sum>(samples[l][i].at[n]);
        *reinterpret_cast<Run<Sum, N>*>(in_box[i] + places[l]) = values;
      });
    });
  }

  // Calls put(target, sums) for each piece.
  template <typename Put>
  HT_INLINE void store(const Lines& lines, Put put) const {
    lines.in_batches<1>([&](const i64(&starts)[1], const int (&places)[1]) {
      if (!is_somewhere(starts[0])) return;
      each<1>([&](int, int i) {
        if (exists[i])
          put(reinterpret_cast<T*>(in_array[i] + starts[0]), *reinterpret_cast<Run<Sum, N>*>(in_box[i] + places[0]));
      });
    });
  }

 private:
  template <int BATCH, typename Visit>
  static HT_INLINE void each(Visit visit) {
#pragma unroll
    for (int n = 0; n < BATCH * COUNT; n++) visit(n / COUNT, n % COUNT);
  }
};

}  // namespace halotile
