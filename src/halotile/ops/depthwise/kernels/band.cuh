// Medium and long filters: one warp convolves one row that is staged in shared memory.
//
// The filter is laid out as a band: its taps, `dilation` apart, after as many zeros as put the first window on
// an aligned address. Output j is then the sum over p of row[j + p] * band[p], for p below the band's depth.
// Two cores compute that, with the same members. Each works on tiles of TILE outputs, in steps of STEP along
// the band, and looks at TILE - SLACK + depth elements of the row.
//
// A zero of the band times an infinity is a NaN in an output whose window holds no such value. So the cores
// report NaNs, and repair_nans recomputes those outputs by the plain formula.
#pragma once
#include "ops/common/ptx.cuh"
#include "ops/depthwise/kernels/conv.cuh"

namespace halotile {

// A lane's share of SIZE band entries, on their way from global to shared memory.
template <typename C, int DILATION, int SIZE>
struct BandEntries {
  static constexpr int COUNT = ceil_div(SIZE, WARP);
  typename C::Weight value[COUNT];

  // `first` is the distance of entry 0 from the first tap.
  HT_INLINE void load(const typename C::Weight* filter, const Geometry& g, int first, int lane) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      const int distance = first + i * WARP + lane, tap = distance / DILATION;
      const bool is_tap = unsigned(tap) < unsigned(g.taps) && distance % DILATION == 0;
      const typename C::Weight* address = advance(filter, tap, int(g.w_tap * sizeof(*filter)));
      value[i] = is_tap ? *address : narrow<typename C::Weight>(0);
    }
  }
};

// N elements of shared memory from any address. All of a warp's must be aligned alike, or it would diverge.
template <int N, typename T>
HT_INLINE Pack<T, N> load_unaligned(const T* source) {
  return phase_of(source) % N ? Pack<T, N>::load_part(source, 0, N) : Pack<T, N>::load(source);
}

// The output gate and the residual of a row, in shared memory. Their element i goes with outputs[i].
// A second result takes the residual's place, which is then aligned.
template <typename C, typename G>
struct StagedGates {
  const typename C::Element *outputs, *gate;
  typename C::Element* residual;
};

// Activates, gates and rounds a vector of outputs, and says whether any is NaN.
template <typename C, typename G, int V>
HT_INLINE bool store_outputs(typename C::Sum (&sums)[V], typename C::Element* target, const StagedGates<C, G>& staged) {
  Pack<typename C::Element, V> factors, terms;
  if constexpr (G::HAS_OUTPUT) factors = load_unaligned<V>(staged.gate + int(target - staged.outputs));
  if constexpr (G::HAS_RESIDUAL) terms = load_unaligned<V>(staged.residual + int(target - staged.outputs));
  if constexpr (G::HAS_SECOND) {
    typename C::Sum seconds[V];
#pragma unroll
    for (int v = 0; v < V; v++) seconds[v] = G::template second_result<C>(sums[v], factors[v], terms[v]);
    Pack<typename C::Element, V>::rounded(seconds).store_shared(staged.residual + int(target - staged.outputs));
  }
  bool has_nan = false;
#pragma unroll
  for (int v = 0; v < V; v++) {
    has_nan |= sums[v] != sums[v];
    sums[v] = G::finish(C::activate(sums[v]), factors, terms, v);
  }
  Pack<typename C::Element, V>::rounded(sums).store_shared(target);
  return has_nan;
}

// Tensor cores, for 16-bit rows. The row is cut into segments of 32 outputs. Eight of them are the columns of
// the right matrix, and the left one is the band's Toeplitz matrix, 32 x 32 for each step.
//
// The order of a product's terms, rows and columns is free. It is chosen so that every fragment is a run of
// consecutive words in shared memory. For lane (g, t) in product (s, q), with s and q each 0 or 1:
//   right matrix: inputs 8t + 4s to 8t + 4s + 3 of one segment;
//   rows g and g + 8: outputs 4g + 2q + 1 and 4g + 2q, so the lane ends with four consecutive outputs;
//   left matrix: the band's pairs (i, i + 1) for the four i from 8t + 4s - 4g - 2q - 1 on.
//
// PARTS = 3 splits each weight into three bfloat16 values, which together hold every bit of a float32.
template <typename C, int DILATION, int DEPTH, int PARTS>
struct TensorCore {
  using T = typename C::Element;
  static_assert(PARTS == 1 ? is_same<T, typename C::Weight> : is_same<T, __nv_bfloat16>, "weights must split exactly");
  static constexpr int TILE = 512, STEP = 32, SLACK = 32, LEAD = 31, MAX_DEPTH = DEPTH;
  static_assert(DEPTH % STEP == 0, "whole steps");
  using Entries = BandEntries<C, DILATION, DEPTH + 32>;
  struct alignas(16) Band {
    T pair[PARTS][DEPTH + 32][2];
  };

  float sums[2][2][4];  // [half of the tile][q]

  // Swapping every other pair of columns halves the bank conflicts of the stores, and adds none to the loads.
  static HT_INLINE int segment(int column) { return column ^ (column / 2 % 2); }

  static HT_INLINE int depth(int span) { return round_up(span + 31, STEP); }

  static HT_INLINE void write(Band& band, const Entries& entries, int lane) {
#pragma unroll
    for (int i = 0; i < Entries::COUNT; i++) {
      float rest = widen(entries.value[i]);
#pragma unroll
      for (int part = 0; part < PARTS; part++) {
        T piece;
        if constexpr (PARTS == 1) {
          piece = entries.value[i];
        } else {
          piece = narrow<T>(rest);
          rest -= widen(piece);
          // Only an infinite or nearly subnormal weight leaves a rest. A NaN sends its row to repair_nans.
          if (part == PARTS - 1 && rest != 0) piece = narrow<T>(__int_as_float(0x7fc00000));
        }
        const int at = i * WARP + lane;
        band.pair[part][at][0] = piece;
        if (at > 0) band.pair[part][at - 1][1] = piece;
      }
    }
  }

  HT_INLINE void start(float bias) {
#pragma unroll
    for (int i = 0; i < 16; i++) sums[i / 8][i / 4 % 2][i % 4] = bias;
  }

  template <int TILES>
  static HT_INLINE void accumulate(TensorCore (&cores)[TILES], const T* row, const Band& band, int depth, int lane) {
    const int g = lane / 4, t = lane % 4;
    row += 32 * segment(g) + 8 * t;
#pragma unroll 1
    for (int p = 0; p < depth; p += STEP) {
      Pack<T, 24> pairs[PARTS];
#pragma unroll
      for (int part = 0; part < PARTS; part++)
        pairs[part] = Pack<T, 24>::load(band.pair[part][p + 8 * t + 4 * (7 - g)]);
#pragma unroll
      for (int half = 0; half < 2 * TILES; half++) {
        const auto inputs = Vector<T>::load(row + half * TILE / 2 + p);
#pragma unroll
        for (int i = 0; i < PARTS * 4; i++) {
          const int part = i / 4, s = i / 2 % 2, q = i % 2;
          mma_16x8x16<T>(cores[half / 2].sums[half % 2][q], pairs[part].word + 4 * s + 2 * (1 - q),
                         inputs.word + 2 * s);
        }
      }
    }
  }

  template <typename G>
  HT_INLINE bool finish(T* outputs, int lane, const StagedGates<C, G>& staged) {
    const int g = lane / 4, t = lane % 4;
    bool has_nan = false;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int half = i / 2, column = i % 2;
      float run[4] = {sums[half][0][2 + column], sums[half][0][column], sums[half][1][2 + column],
                      sums[half][1][column]};
      has_nan |= store_outputs<C>(run, outputs + half * TILE / 2 + 32 * segment(2 * t + column) + 4 * g, staged);
    }
    return has_nan;
  }
};

// Fused multiply-adds, for every other mix of types. A lane owns three consecutive vectors of outputs and
// slides a window of four along the row. An odd number of vectors a lane keeps 16-byte reads free of conflicts.
template <typename C, int DILATION, int DEPTH>
struct FmaCore {
  using T = typename C::Element;
  using Sum = typename C::Sum;
  static constexpr int V = VECTOR<T>, OWNED = 3 * V;
  static constexpr int TILE = WARP * OWNED, STEP = V, SLACK = 0, LEAD = 0, MAX_DEPTH = DEPTH;
  static_assert(DEPTH % WARP == 0, "every lane writes as many entries");
  using Entries = BandEntries<C, DILATION, DEPTH>;
  struct alignas(16) Band {
    Sum entry[DEPTH];
  };

  Sum sums[3][V];

  static HT_INLINE int depth(int span) { return round_up(span, STEP); }

  static HT_INLINE void write(Band& band, const Entries& entries, int lane) {
#pragma unroll
    for (int i = 0; i < Entries::COUNT; i++) band.entry[i * WARP + lane] = widen(entries.value[i]);
  }

  HT_INLINE void start(Sum bias) {
#pragma unroll
    for (int i = 0; i < OWNED; i++) sums[i / V][i % V] = bias;
  }

  template <int TILES>
  static HT_INLINE void accumulate(FmaCore (&cores)[TILES], const T* row, const Band& band, int depth, int lane) {
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) cores[tile].slide(row + tile * TILE + lane * OWNED, band, depth);
  }

  template <typename G>
  HT_INLINE bool finish(T* outputs, int lane, const StagedGates<C, G>& staged) {
    bool has_nan = false;
#pragma unroll
    for (int i = 0; i < 3; i++) has_nan |= store_outputs<C>(sums[i], outputs + lane * OWNED + i * V, staged);
    return has_nan;
  }

 private:
  HT_INLINE void slide(const T* inputs, const Band& band, int depth) {
    Sum ring[4 * V];
    const auto fill = [&](int slot, const T* source) {
      const auto vector = Vector<T>::load(source);
#pragma unroll
      for (int v = 0; v < V; v++) ring[slot * V + v] = vector[v];
    };
#pragma unroll
    for (int slot = 0; slot < 3; slot++) fill(slot, inputs + slot * V);
    // Four steps turn the ring once, so no value is ever moved.
#pragma unroll 1
    for (int turn = 0; turn < depth; turn += 4 * V) {
#pragma unroll
      for (int step = 0; step < 4; step++) {
        const int p = turn + step * V;
        if (p >= depth) break;
        fill((step + 3) % 4, inputs + p + OWNED);
        const auto taps = Pack<Sum, V>::load(band.entry + p);
#pragma unroll
        for (int k = 0; k < V; k++) {
#pragma unroll
          for (int i = 0; i < OWNED; i++) sums[i / V][i % V] += ring[(step * V + k + i) % (4 * V)] * taps[k];
        }
      }
    }
  }
};

// Called by a whole warp. outputs[i] is position `first + i * step`; those from `from` to `to` exist.
template <typename C, typename G>
HT_INLINE void repair_nans(typename C::Element* outputs, int from, int to, i64 first, i64 step,
                           const typename C::Element* x_row, const typename C::Weight* filter, typename C::Sum bias,
                           const Geometry& g, int lane, const GatedRow<G>& gates, typename C::Element* seconds) {
  __syncwarp();
#pragma unroll 1
  for (int i = from + lane; i < to; i += WARP) {
    const auto value = widen(outputs[i]);
    if (value != value) {
      const i64 at = first + i * step;
      const auto sum = plain_sum<C>(x_row, filter, bias, g, at, gates);
      outputs[i] = narrow<typename C::Element>(gates.output(C::activate(sum), at));
      if constexpr (G::HAS_SECOND)
        seconds[i] =
            narrow<typename C::Element>(G::template second_result<C>(sum, gates.output_gate(at), gates.residual(at)));
    }
  }
}

}  // namespace halotile
