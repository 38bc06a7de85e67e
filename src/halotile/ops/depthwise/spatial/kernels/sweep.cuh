// What the tuned kernels for volumes share: how a filter slides along each axis, and where its taps are.
//
// A *source* array is convolved into a *result*: x into y, or for a transpose, y into x with the filter reversed.
//
// An axis with a dilation can be taken in *phases*: every period-th position, which makes a problem with none.
#pragma once
#include "ops/common/boundary.cuh"
#include "ops/common/ptx.cuh"
#include "ops/depthwise/kernels/conv.cuh"

namespace halotile {

constexpr int PLANES = 0, ROWS = 1, COLUMNS = 2;

// Along one axis, tap k of result i meets the source at (i * STRIDE + k * DILATION + OFFSET) / UPSAMPLING,
// where that is whole. For columns, OFFSET puts the source's start on a vector.
template <int TAPS_, int STRIDE_, int DILATION_, int UPSAMPLING_, int OFFSET_, bool HAS_PHASES_>
struct Axis {
  static constexpr int TAPS = TAPS_, STRIDE = STRIDE_, DILATION = DILATION_, UPSAMPLING = UPSAMPLING_, OFFSET = OFFSET_;
  static constexpr bool HAS_PHASES = HAS_PHASES_;
  static constexpr int SPAN = (TAPS - 1) * DILATION + 1;

  // Without phases, all the arithmetic on a period is compiled away.
  static HT_INLINE Divisor period(const Divisor& given) { return HAS_PHASES ? given : Divisor{1, 0, 0}; }

  // The source positions that so many results look at.
  static constexpr int reach(int results, int taps = TAPS) {
    return ((results - 1) * STRIDE + (taps - 1) * DILATION + OFFSET) / UPSAMPLING + 1;
  }

  // Both give -1 where there is none.
  static constexpr int source_of(int result, int tap) {
    const int at = result * STRIDE + tap * DILATION + OFFSET;
    return at % UPSAMPLING ? -1 : at / UPSAMPLING;
  }
  static constexpr int result_of(int source, int tap) {
    const int at = source * UPSAMPLING - tap * DILATION - OFFSET;
    return at < 0 || at % STRIDE ? -1 : at / STRIDE;
  }

  // From the first tap to a source position, in the window of a result.
  static constexpr int distance(int result, int source) { return source * UPSAMPLING - result * STRIDE - OFFSET; }
  static constexpr bool is_tap(int distance) { return distance >= 0 && distance < SPAN && distance % DILATION == 0; }
};

// All that is compiled in about a sweep. Its results are worked out in *items* of HEIGHT rows and WIDTH columns.
template <typename Planes_, typename Rows_, typename Columns_, Boundary BOUNDARY_, bool IS_FLAT_, int FAN_IN_,
          int HEIGHT_, int WIDTH_>
struct Sweep {
  using Planes = Planes_;
  using Rows = Rows_;
  using Columns = Columns_;
  static constexpr Boundary BOUNDARY = BOUNDARY_;
  static constexpr bool IS_FLAT = IS_FLAT_;  // Both arrays have one plane, and one tap joins them.
  static constexpr int FAN_IN = FAN_IN_;     // The source channels that add to one of the result.
  static constexpr int HEIGHT = HEIGHT_, WIDTH = WIDTH_;
  static_assert(HEIGHT % Rows::UPSAMPLING == 0 && WIDTH % Columns::UPSAMPLING == 0, "all items meet the taps alike");
};

// In a fused backward pass, each sample of the source must count once towards the bias. An item, or a step, *owns*
// those that start so far into the ones that it reads.
template <int PLANE_, int ROW_, int COLUMN_>
struct Own {
  static constexpr int PLANE = PLANE_, ROW = ROW_, COLUMN = COLUMN_;
};

// Steps count elements. Filter f is member f % members of channel f / members.
struct Filters {
  i64 bias_step;
  int channel_step, member_step, tap_steps[3];
  Divisor members;

  // Tap rows count on through the planes.
  template <typename S>
  HT_INLINE int offset(unsigned filter, int tap_row, int tap) const {
    const unsigned member = members.pop(filter);
    return filter * channel_step + member * member_step + tap_row / S::Rows::TAPS * tap_steps[PLANES] +
           tap_row % S::Rows::TAPS * tap_steps[ROWS] + tap * tap_steps[COLUMNS];
  }
};

// For a run of addresses that each follow from the last. The compiler would rather work each out from the first, which
// takes more instructions, or else more registers.
template <typename T>
HT_INLINE T* stepped(T* pointer, i64 bytes) {
  T* moved = (T*)((const char*)pointer + bytes);
  asm volatile("" : "+l"(moved));
  return moved;
}

// The block calls keep(i, read(i)) for each i below `count`. A thread starts several reads before it waits for one.
template <typename Read, typename Keep>
HT_INLINE void stage_in_batches(unsigned count, Read read, Keep keep) {
  constexpr int BATCH = 4;
#pragma unroll 1
  for (unsigned first = threadIdx.x; first < count; first += BATCH * blockDim.x) {
    decltype(read(0)) values[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; i++) values[i] = read(min(first + i * blockDim.x, count - 1));
#pragma unroll
    for (int i = 0; i < BATCH; i++)
      if (first + i * blockDim.x < count) keep(first + i * blockDim.x, values[i]);
  }
}

HT_INLINE char* shared_memory() {
  extern __shared__ __align__(128) char bytes[];
  return bytes;
}

template <typename T>
HT_INLINE T* shared_at(int offset) {
  return reinterpret_cast<T*>(shared_memory() + offset);
}

}  // namespace halotile
