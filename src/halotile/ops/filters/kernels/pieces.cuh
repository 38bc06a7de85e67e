// One thread's share of loading a box or storing a tile: the same few columns, on one line after another.
#pragma once
#include "ops/common/run.cuh"
#include "ops/common/ptx.cuh"
#include "ops/filters/kernels/filter.cuh"

namespace halotile {

// The start of a line that is not in the array. Its upper word tells it from any real one.
constexpr i64 NOWHERE = i64(1ull << 63);
HT_INLINE bool is_somewhere(i64 start) { return int(start >> 32) != int(NOWHERE >> 32); }

// A thread takes every `step`-th line from `first` on. in_batches calls visit(batch) for a few at a time.
struct Line {
  bool exists;
  i64 in_array;  // Bytes.
  int in_box;
};

// Lines that may lie anywhere in the array.
struct ListedLines {
  const i64* starts;  // NOWHERE follows the last.
  int count, pitch_bytes;

  template <int BATCH, typename Visit>
  HT_INLINE void in_batches(int first, int step, Visit visit) const {
#pragma unroll 1
    for (int line = first; line < count; line += BATCH * step) {
      Line batch[BATCH];
#pragma unroll
      for (int l = 0; l < BATCH; l++) {
        const i64 start = starts[min(line + l * step, count)];
        batch[l] = {is_somewhere(start), start, (line + l * step) * pitch_bytes};
      }
      visit(batch);
    }
  }
};

// Neighbouring rows of the array. They take half the instructions.
struct EvenLines {
  i64 start, row_bytes;
  int count, pitch_bytes;

  template <int BATCH, typename Visit>
  HT_INLINE void in_batches(unsigned first, unsigned step, Visit visit) const {
    i64 in_array = start + first * row_bytes;
    const i64 array_step = step * row_bytes;
    const int box_step = step * pitch_bytes, end = count * pitch_bytes;
#pragma unroll 1
    for (int in_box = first * pitch_bytes; in_box < end;) {
      Line batch[BATCH];
#pragma unroll
      for (int l = 0; l < BATCH; l++, in_array += array_step, in_box += box_step) {
        batch[l] = {l == 0 || in_box < end, in_array, in_box};
      }
      visit(batch);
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
  template <typename Lines>
  HT_INLINE void load(const Lines& lines, int first, int step) const {
    constexpr int BATCH = ceil_div(sizeof(T) < 4 ? 8 : 4, COUNT);
    lines.template in_batches<BATCH>(first, step, [&](const Line(&batch)[BATCH]) {
      Run<T, N> samples[BATCH][COUNT];
      each<BATCH>([&](int l, int i) {
        const char* source = in_array[i] + batch[l].in_array;
        if constexpr (is_same<T, Sum>) {
          copy_async_if<N * sizeof(T)>(exists[i] & batch[l].exists, in_box[i] + batch[l].in_box, source);
        } else if (exists[i] & batch[l].exists) {
          samples[l][i] = *reinterpret_cast<const Run<T, N>*>(source);
        }
      });
      each<BATCH>([&](int l, int i) {
        if (is_same<T, Sum> || !(exists[i] & batch[l].exists)) return;
        Run<Sum, N> values;
#pragma unroll
        for (int n = 0; n < N; n++) values.at[n] = convert<Sum>(samples[l][i].at[n]);
        *reinterpret_cast<Run<Sum, N>*>(in_box[i] + batch[l].in_box) = values;
      });
    });
  }

  // Calls put(target, sums) for each piece.
  template <typename Lines, typename Put>
  HT_INLINE void store(const Lines& lines, int first, int step, Put put) const {
    lines.template in_batches<1>(first, step, [&](const Line(&batch)[1]) {
      if (!batch->exists) return;
      each<1>([&](int, int i) {
        auto* sums = reinterpret_cast<const Run<Sum, N>*>(in_box[i] + batch->in_box);
        if (exists[i]) put(reinterpret_cast<T*>(in_array[i] + batch->in_array), *sums);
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
