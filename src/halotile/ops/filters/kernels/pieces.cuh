// One thread's share of loading a box: the same few columns, on one line after another.
#pragma once
#include "ops/common/pack.cuh"
#include "ops/common/ptx.cuh"
#include "ops/filters/kernels/filter.cuh"

namespace halotile {

template <typename T, int N = VECTOR<T>>
struct alignas(min_of(N * sizeof(T), 16)) Run {
  T at[N];
};

// An offset that stands for the fill value. Its upper word tells it from any real one.
constexpr i64 NOWHERE = i64(1ull << 63);
HT_INLINE bool is_somewhere(i64 offset) { return int(offset >> 32) != int(NOWHERE >> 32); }

// COUNT pieces of N adjacent samples each.
template <typename X, typename Sum, int N, int COUNT>
struct Pieces {
  const char* sources[COUNT];
  bool has_source[COUNT];
  Sum fill;
  int apart;  // In the box.

  HT_INLINE Pieces(Sum fill, int apart) : fill(fill), apart(apart) {}

  HT_INLINE void set_source(int i, const X* x, i64 offset) {
    has_source[i] = is_somewhere(offset);
    sources[i] = reinterpret_cast<const char*>(x + (has_source[i] ? offset : 0));
    asm("" : "+l"(sources[i]));  // Or the compiler would work it out again for every line.
  }

  // `starts` has the bytes to each line's samples.
  HT_INLINE void move(const i64* starts, int start_step, Sum* target, int target_step, int lines) const {
    if constexpr (is_same<X, Sum>) {
      if (is_zero(fill)) {
#pragma unroll(4 / COUNT)
        for (; lines > 0; lines--, starts += start_step, target += target_step) copy(*starts, target);
        return;
      }
    }
    constexpr int LINES = (sizeof(X) < 4 ? 8 : 4) / COUNT;  // Several loads start before one is waited for.
#pragma unroll 1
    for (; lines > 0; lines -= LINES, starts += LINES * start_step, target += LINES * target_step) {
      convert_lines<LINES>(starts, start_step, target, target_step, lines);
    }
  }

 private:
  HT_INLINE void copy(i64 start, Sum* target) const {
    const bool is_line = is_somewhere(start);
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      copy_async_or_zeros<N * sizeof(X)>(has_source[i] & is_line, target + i * apart,
                                         sources[i] + (is_line ? start : 0));
    }
  }

  template <int LINES>
  HT_INLINE void convert_lines(const i64* starts, int start_step, Sum* target, int target_step, int lines) const {
    Run<X, N> samples[LINES][COUNT];
    bool exists[LINES][COUNT];
#pragma unroll
    for (int l = 0; l < LINES; l++) {
      const i64 start = l < lines ? starts[l * start_step] : NOWHERE;
#pragma unroll
      for (int i = 0; i < COUNT; i++) {
        exists[l][i] = has_source[i] & is_somewhere(start);
        if (exists[l][i]) samples[l][i] = *reinterpret_cast<const Run<X, N>*>(sources[i] + start);
      }
    }
#pragma unroll
    for (int l = 0; l < LINES && l < lines; l++) {
#pragma unroll
      for (int i = 0; i < COUNT; i++) {
        Run<Sum, N> values;
#pragma unroll
        for (int n = 0; n < N; n++) values.at[n] = exists[l][i] ? convert<Sum>(samples[l][i].at[n]) : fill;
        *reinterpret_cast<Run<Sum, N>*>(target + l * target_step + i * apart) = values;
      }
    }
  }
};

}  // namespace halotile
