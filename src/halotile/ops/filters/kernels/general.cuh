// The formula itself, for any rank, types and steps, with nothing staged.
#include "ops/filters/kernels/filter.cuh"

namespace halotile {

constexpr int MAX_WINDOWS = 8;
constexpr int BLOCK_OF_TERMS = 256;  // Long sums go in blocks, so that their error grows slowly.

// How outputs are numbered, and the axes that have taps, from the outermost loop in.
template <typename Index, int AXES>
struct Numbering {
  DivisorOf<Index> outputs[AXES];
  Index count;
  int windows[MAX_WINDOWS];
};

template <typename F, int WINDOWS>
struct Output {
  using Sum = typename F::Sum;
  using X = typename F::X;
  using H = typename F::H;

  const Filtering<F::AXES>& g;
  const int* windows;
  const X* x;
  const H* h;
  typename F::Y* y;
  i64 place[WINDOWS] = {};  // Along each axis that has taps.

  template <typename Index>
  HT_INLINE void move_to(Index index, const Numbering<Index, F::AXES>& numbering) {
#pragma unroll
    for (int a = 0; a < F::AXES; a++) {
      const i64 i = a + 1 < F::AXES ? numbering.outputs[a].pop(index) : index;
      bool is_batch = true;
#pragma unroll
      for (int w = 0; w < WINDOWS; w++) {
        if (windows[w] == a) place[w] = i, is_batch = false;
      }
      x += is_batch ? i * g.axis[a].x : 0, y += i * g.axis[a].y, h += i * g.axis[a].filter;
    }
  }

  HT_INLINE const FilterAxis& window(int w) const { return g.axis[windows[w]]; }

  // The taps that make terms.
  HT_INLINE i64 first_tap(int w) const { return window(w).drops_padding() ? max(window(w).left - place[w], 0ll) : 0; }
  HT_INLINE i64 end_tap(int w) const {
    const FilterAxis& axis = window(w);
    return axis.drops_padding() ? min(axis.taps, axis.length + axis.left - place[w]) : axis.taps;
  }

  // A null `samples` stands for padding that holds the fill value.
  HT_INLINE const X* sample_at(int w, const X* samples, i64 k) const {
    const i64 at = window(w).position(place[w], k);
    return samples && at >= 0 ? samples + at * window(w).x : nullptr;
  }
  HT_INLINE Sum value_of(const X* sample) const { return sample ? convert<Sum>(*sample) : fill_of<F>(g); }

  HT_INLINE void add(Sum& sum, Sum sample, const H* tap_at) const {
    const auto tap = read_tap<F>(tap_at, g);
    if (!is_skipped<F>(tap, g)) add_term<F>(sum, sample, tap);
  }

  // Adds every `step`-th term of [from, to) along the innermost axis.
  HT_INLINE void add_line(Sum& sum, const X* samples, const H* taps, i64 from, i64 to, int step) const {
    const FilterAxis& axis = window(WINDOWS - 1);
    const i64 start = place[WINDOWS - 1] - axis.left;
    taps += from * axis.h;
    if (samples && start + from >= 0 && start + to <= axis.length) {
      samples += (start + from) * axis.x;
#pragma unroll 4
      for (int n = to - from; n > 0; n -= step, samples += step * axis.x, taps += step * axis.h) {
        add(sum, convert<Sum>(*samples), taps);
      }
    } else {
#pragma unroll 1
      for (i64 k = from; k < to; k += step, taps += step * axis.h) {
        add(sum, value_of(sample_at(WINDOWS - 1, samples, k)), taps);
      }
    }
  }

  // A result that is truncated has one running sum. Any other has one for each loop.
  template <int W>
  HT_INLINE void add_terms(Sum& sum, const X* samples, const H* taps) const {
    constexpr int STEP = W + 1 < WINDOWS ? 1 : BLOCK_OF_TERMS;
    const i64 end = end_tap(W);
#pragma unroll 1
    for (i64 k = first_tap(W); k < end; k += STEP) {
      Sum part = F::TRUNCATES ? sum : Sum{};
      if constexpr (W + 1 < WINDOWS) {
        add_terms<W + 1>(part, sample_at(W, samples, k), taps + k * window(W).h);
      } else {
        add_line(part, samples, taps, k, min(k + STEP, end), 1);
      }
      sum = F::TRUNCATES ? part : sum + part;
    }
  }

  // In the order of SciPy's 1-D filters.
  HT_INLINE Sum in_pairs(int symmetry) const {
    const FilterAxis& axis = window(0);
    const i64 last = axis.taps - 1, opening = symmetry ? last / 2 : last;
    const auto sample = [&](i64 k) { return value_of(sample_at(0, x, k)); };
    Sum sum = __dmul_rn(sample(opening), read_tap<F>(h + opening * axis.h, g));
#pragma unroll 2
    for (i64 k = 0; k < opening; k++) {
      add_term<F>(sum, symmetry ? sample(k) + symmetry * sample(last - k) : sample(k), read_tap<F>(h + k * axis.h, g));
    }
    return sum;
  }
};

// A thread for each output.
template <typename F, int WINDOWS, typename Index, int THREADS>
__global__ void __launch_bounds__(THREADS)
    filter_general(HT_FILTER_PARAMETERS, const __grid_constant__ Numbering<Index, F::AXES> numbering) {
  Output<F, WINDOWS> output{g, numbering.windows, x, taps_of<F>(h, g), y};
  int symmetry = 0;
  if constexpr (F::TRUNCATES && WINDOWS == 1) {
    const FilterAxis& axis = output.window(0);
    if (g.pairs_taps) symmetry = symmetry_of(axis.taps, [&](i64 k) { return read_tap<F>(output.h + k * axis.h, g); });
  }
  const Index index = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (index >= numbering.count) return;
  output.move_to(index, numbering);

  typename F::Sum sum{};
  if constexpr (F::TRUNCATES && WINDOWS == 1) {
    if (g.pairs_taps) sum = output.in_pairs(symmetry);
  }
  if (!g.pairs_taps) output.template add_terms<0>(sum, output.x, output.h);
  *output.y = finished<F>(sum, g);
}

// For few outputs with many taps. The taps are cut into pieces along the innermost axis, and `parts` warps share an
// output's pieces.
struct Spreading {
  i64 parts, pieces, piece_taps, line_pieces;
};

template <typename F, int WINDOWS, typename Index, int THREADS>
__global__ void __launch_bounds__(THREADS)
    filter_spread(typename F::Sum* parts, HT_FILTER_PARAMETERS,
                  const __grid_constant__ Numbering<Index, F::AXES> numbering, const Spreading spreading) {
  using Sum = typename F::Sum;
  constexpr int INNER = WINDOWS - 1;
  // Neighbouring warps read the same taps, and nearly the same samples.
  i64 part = i64(blockIdx.x) * (THREADS / WARP) + threadIdx.x / WARP;
  const i64 index = pop(part, numbering.count);
  if (part >= spreading.parts) return;
  Output<F, WINDOWS> output{g, numbering.windows, x, taps_of<F>(h, g), y};
  output.move_to(Index(index), numbering);

  Sum total{};
#pragma unroll 1
  for (i64 piece = part; piece < spreading.pieces; piece += spreading.parts) {
    i64 line = piece;
    const i64 first = pop(line, spreading.line_pieces) * spreading.piece_taps;
    const auto* samples = output.x;
    const auto* taps = output.h;
    bool has_terms = true;
#pragma unroll
    for (int w = INNER - 1; w >= 0; w--) {
      const i64 k = pop(line, output.window(w).taps);
      has_terms &= k >= output.first_tap(w) && k < output.end_tap(w);
      samples = output.sample_at(w, samples, k), taps += k * output.window(w).h;
    }
    const i64 from = max(first, output.first_tap(INNER)) + threadIdx.x % WARP;
    const i64 to = min(first + spreading.piece_taps, output.end_tap(INNER));
    Sum sum{};
    if (has_terms && from < to) output.add_line(sum, samples, taps, from, to, WARP);
    total += sum;
  }
  total = warp_sum(total);
  if (threadIdx.x % WARP) return;
  if (spreading.parts == 1) {
    *output.y = finished<F>(total, g);
  } else {
    parts[index * spreading.parts + part] = total;
  }
}

// A warp for each output.
template <typename F, int WINDOWS, typename Index, int THREADS>
__global__ void __launch_bounds__(THREADS)
    add_spread_parts(const typename F::Sum* parts, HT_FILTER_PARAMETERS,
                     const __grid_constant__ Numbering<Index, F::AXES> numbering, const Spreading spreading) {
  const Index index = Index(blockIdx.x) * (THREADS / WARP) + threadIdx.x / WARP;
  if (index >= numbering.count) return;
  typename F::Sum sum{};
  for (i64 part = threadIdx.x % WARP; part < spreading.parts; part += WARP)
    sum += parts[index * spreading.parts + part];
  sum = warp_sum(sum);
  Output<F, WINDOWS> output{g, numbering.windows, x, h, y};
  output.move_to(index, numbering);
  if (threadIdx.x % WARP == 0) *output.y = finished<F>(sum, g);
}

}  // namespace halotile
