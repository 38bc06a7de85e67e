// The moments of every window along one axis, at a cost for each that does not grow with the taps.
//
// A thread has a run of consecutive windows, and a team has as many runs as make a span no longer than one window:
//
//   |    left    |        core        |   right    |
//   |<-- span -->|                    |<-- span -->|
//   |<------------- taps ------------>|
//
// Its members divide the core among them, and take from one another the parts of the sides that lie between their own
// runs. A long core comes as a Part from two earlier passes: one makes a Part of each span of the line, and the next
// slides a window over those.
#include "ops/signal/kernels/crews.cuh"
#include "ops/signal/kernels/runs.cuh"

namespace halotile::pearson {

enum Result {
  MOMENTS,       // A Part for each window.
  SPANS,         // A Part for each team's first window.
  SCALES,        // 1 over each window's norm.
  COEFFICIENTS,  // The sums times those scales, for each template that shares the signal.
};

// `target` holds Parts, or scales as the type Kept, or is y. It may be the same array as `sums`. A crew has LANES
// threads along a line, or else lies across lines.
template <typename C, bool FROM_PARTS, Result RESULT, int LANES, int RUN, int THREADS>
__global__ void __launch_bounds__(THREADS)
    slide_moments(const item_t<C, FROM_PARTS>* __restrict__ source, void* target, const typename C::Kept* sums,
                  const Part<typename C::Sum>* cores, const int* peaks, unsigned* doubts,
                  const __grid_constant__ Pass g) {
  using Sum = typename C::Sum;
  using Item = item_t<C, FROM_PARTS>;
  using Traded = select_t<FROM_PARTS || RESULT == MOMENTS, Part<Sum>, Sum>;
  using Crew = select_t<LANES == 0, CrewAcross<RUN, THREADS, Totals<Sum>>, CrewAlong<RUN, THREADS, LANES, Traded>>;
  __shared__ __align__(16) char shared[Crew::SHARED_BYTES];
  const Crew crew(shared, g.team_bits);
  const Place place = g.crews.at(min(crew.number, g.crews.size - 1));
  const int outputs = crew.number < g.crews.size ? min(g.line.count - place.position, i64(RUN * crew.size)) : 0;
  const int team_size = 1 << g.team_bits, member = crew.member & (team_size - 1), span = team_size * RUN;
  const auto reader = [&](i64 offset, int every) {
    return Reader<Item>(source + place.source, g.line.length, g.step.source, g.line.first + place.position + offset,
                        every);
  };

  auto from_left = reader(crew.first_moved(), Crew::STEP);
  auto from_right = reader(crew.first_moved() + g.line.taps, Crew::STEP);
  Item left[RUN], right[RUN];
#pragma unroll
  for (int i = 0; i < RUN; i++) left[i] = from_left.next(), right[i] = from_right.next(RESULT != SPANS);

  // A core's mean is the better pivot: one odd item would make the squares of a long window cancel.
  const int core_start = (crew.member - member) * RUN + span;
  const Part<Sum> core = g.in_core ? cores[place.core] : Part<Sum>{};
  Run<C, RUN> run{{g.in_core ? core.mean : Pivot<C>::level_of(reader(core_start - 1, 1).next())}};
  if (member == 0) run.core.squares = core.variance * g.in_core;
  run.add_to_core(reader(core_start + g.in_core + member, team_size), g.line.taps - span - g.in_core - member,
                  team_size);

  crew.to_runs(left);
  if constexpr (RESULT != SPANS) crew.to_runs(right);
  run.add_sides(left, right);
  const Totals<Sum> others = crew.from_others(run.windows[0], run.on_right + run.core);
#pragma unroll
  for (int i = 0; i < RUN; i++) run.windows[i] += others;

  const Results<RUN, Crew::STEP> results{g, place, place.position + crew.first_moved(), outputs - crew.first_moved()};
  if constexpr (RESULT == SPANS) {
    if (member == 0 && outputs) static_cast<Part<Sum>*>(target)[place.target] = run.part(0, g.line.share);
  } else if constexpr (RESULT == MOMENTS) {
    Part<Sum> parts[RUN];
#pragma unroll
    for (int i = 0; i < RUN; i++) parts[i] = run.part(i, g.line.share);
    crew.from_runs(parts);
    results.put(static_cast<Part<Sum>*>(target), [&](int i) { return parts[i]; });
  } else {
    double scales[RUN];
    run.find_scales(scales, place.position + crew.member * RUN, outputs - crew.member * RUN, place, peaks, doubts, g);
    crew.from_runs(scales);
    if constexpr (RESULT == SCALES) {
      results.put(static_cast<typename C::Kept*>(target), [&](int i) { return convert<typename C::Kept>(scales[i]); });
    } else {
      results.template divide<C>(static_cast<typename C::Y*>(target), sums, scales);
    }
  }
}

}  // namespace halotile::pearson
