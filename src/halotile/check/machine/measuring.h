// Counts what each instruction would cost a GPU, just before a warp runs it. Only a MEASURES launch comes here.
#pragma once
#include "lanes.h"
#include "matrix.h"
#include "requests.h"

inline void begin_measuring(Machine& machine) {
  const std::vector<Instruction>& code = machine.program->code;
  machine.meter = std::make_unique<Meter>();
  machine.meter->issues.resize(code.size());
  machine.meter->tallies_at.resize(code.size());
  machine.meter->fusions = find_fusions(code);
  machine.meter->is_increment = find_increments(code);
}

class Measurement {
 public:
  Measurement(Machine& machine, Warp& warp, const Instruction& in, Operands operands, u32 lanes, u32 site)
      : machine_(machine),
        meter_(*machine.meter),
        warp_(warp),
        in_(in),
        operands_(operands),
        lanes_(lanes),
        site_(site),
        pc_(&in - machine.program->code.data()) {}

  void take() {
    if (is_free()) return;
    count_issue();
    if (in_.op < Op::BRANCH) return count_arithmetic();
    const u32 bytes = in_.count * width(in_.type) / 8;
    switch (in_.op) {
      case Op::BRANCH_IF:
      case Op::BRANCH_UNLESS:
      case Op::BRANCH_TABLE:
        return note_parting();
      case Op::LOAD:
      case Op::STORE:
        return count_access(request_at(in_.a, in_.immediate, in_.space, lanes_, bytes), in_.op == Op::STORE);
      case Op::ATOMIC:
        return count_access(request_at(in_.a, in_.immediate, in_.space, lanes_, result_width(in_) / 8), true);
      case Op::COPY_ASYNC:
        count_access(request_at(in_.a, in_.immediate, in_.space, lanes_, in_.count), true);
        return count_copied();
      case Op::LDMATRIX:
      case Op::STMATRIX:
        return count_access(request_at(in_.a, in_.immediate, in_.space, lanes_ & low_bits(8 * in_.count), 16),
                            in_.op == Op::STMATRIX);
      case Op::LOAD_FRAGMENT:
      case Op::STORE_FRAGMENT:
        return count_fragment();
      case Op::MMA:
        return count_product();
      default:
        return;
    }
  }

 private:
  // Those that the assembler does away with, or folds into their neighbours.
  bool is_free() const {
    const Op op = in_.op;
    const bool only_widens = op == Op::CVT && !is_float(in_.type) && !is_float(in_.from);
    return only_widens || op == Op::MOV || op == Op::PACK || op == Op::EXTRACT || op == Op::TO_SHARED ||
           op == Op::FROM_SHARED || op == Op::LOCAL_ADDRESS || op == Op::BRANCH || op == Op::REMARK ||
           (op == Op::LOAD && in_.space == Space::PARAM);
  }

  void count_issue() {
    Issues& issues = meter_.issues[pc_];
    const i64 present = std::min<i64>(warp_.block->threads.size() - warp_.index * WARP, WARP);
    const i64 active = __builtin_popcount(lanes_);
    issues.count++, issues.active_lanes += active, issues.lanes += present;
    // Lanes that have met again are past that branch.
    std::vector<Parting>& partings = warp_.partings;
    while (!partings.empty() && (partings.back().lanes == lanes_ || lanes_ & ~partings.back().lanes))
      partings.pop_back();
    if (active == present) return;
    if (!partings.empty()) issues.branch_site = partings.back().site;
    issues.most_when_partial = std::max(issues.most_when_partial, active);
    const i64 self = i64(warp_.block->serial) * WARP + warp_.index;
    const bool is_edge = lanes_ == low_bits(active) && (!issues.partial_warp || issues.partial_warp == self);
    issues.partial_warp = is_edge ? self : MANY_WARPS;
  }

  void note_parting() {
    const u64* values = operands_[in_.a].bits;
    const u64 relevant = in_.op == Op::BRANCH_TABLE ? ~0u : 1;
    u64 differences = 0;
    for_each_lane(lanes_, [&](int lane) { differences |= values[lane] ^ values[__builtin_ctz(lanes_)]; });
    if (!(differences & relevant)) return;
    warp_.partings.push_back({lanes_, site_});
    Issues& issues = meter_.issues[pc_];
    issues.partings++, issues.site = site_;
  }

  void count_arithmetic() {
    const bool is_sum_or_product = in_.op == Op::ADD || in_.op == Op::SUB || in_.op == Op::MUL || in_.op == Op::FMA;
    if (!is_sum_or_product || !is_float(in_.type)) return;
    const u64 flops = __builtin_popcount(lanes_) * (in_.op == Op::FMA ? 2 : 1);
    (in_.type == Type::F64 ? meter_.totals.double_flops : meter_.totals.single_flops) += flops;
    meter_.totals.flops += in_.flags & PAIRED ? 2 * flops : flops;
  }

  void count_product() {
    const auto product = bit_cast<Product>(in_.immediate);
    const u64 flops = 2ull * product.rows * product.columns * product.depth;
    meter_.totals.flops += flops;
    if (in_.from == Type::F64)
      meter_.totals.double_flops += flops;
    else
      meter_.totals.tensor_flops += flops * width(in_.from) / 16;
  }

  Request request_at(i32 operand, i64 offset, Space space, u32 lanes, u32 size) const {
    const Register& base = operands_[operand];
    Request request{lanes & ~base.undefined_lanes, size, {}};
    for_each_lane(request.lanes, [&](int lane) {
      const u64 address = base.bits[lane] + offset;
      request.addresses[lane] = space == Space::SHARED ? from_shared_window(address) : address;
    });
    return request;
  }

  void count_copied() {
    u32 reading = 0;
    for_each_lane(lanes_, [&](int lane) { reading |= u32(u32(operands_[in_.c].bits[lane]) != 0) << lane; });
    count_access(request_at(in_.b, operands_[in_.e].bits[0], Space::GLOBAL, reading, in_.count), false);
  }

  // The requests are those of the assembler's code for sm_90.
  void count_fragment() {
    const auto access = bit_cast<FragmentAccess>(in_.immediate);
    const FragmentLayout layout{access.lines, access.length, access.run, access.band};
    const int first = __builtin_ctz(lanes_), size = width(in_.type) / 8;
    const i64 address = operands_[in_.a].bits[first];
    const i64 pitch = i64(i32(operands_[in_.b].bits[first])) * access.element_bits / 8;
    const auto address_of = [&](Spot spot) {
      return address +
             (access.is_across ? spot.position * pitch + spot.line * size : spot.line * pitch + spot.position * size);
    };
    if (becomes_ldmatrix(access, size, space_of(address))) {  // It takes pieces of 16 bytes from 8 rows at a time.
      const int rows = access.is_across ? access.length : access.lines;
      const int pieces = access.lines * access.length * size / 16;
      for (int start = 0; start < pieces; start += WARP) {
        Request request{u32(low_bits(pieces - start)), 16, {}};
        for (int i = start; i < start + WARP; i++)
          request.addresses[i - start] = address + i % rows * pitch + i / rows * 16;
        count_access(request, false);
      }
      return;
    }
    // A lane moves a run at a time, or else single elements. But halves move in pairs, and are transposed apart.
    const bool is_transposed = access.is_across && size == 2;
    const int run = access.is_across && !is_transposed ? 1 : layout.run;
    for (int element = 0; element < layout.elements_per_lane(); element += run) {
      const Spot corner = layout.corner(element);
      Request request{ALL_LANES, u32(run * size), {}};
      for (int lane = 0; lane < WARP; lane++) {
        const Spot transposed{corner.line + lane % 4 * run, corner.position + lane / 4};
        request.addresses[lane] = address_of(is_transposed ? transposed : layout.of_lane(corner, lane));
      }
      count_access(request, in_.op == Op::STORE_FRAGMENT);
    }
  }

  void count_access(Request request, bool writes) {
    if (!request.lanes) return;
    const int first = __builtin_ctz(request.lanes);
    Place place;
    if (!identify(machine_, warp_.threads[first], request.addresses[first], place)) return;
    const i64 start = request.addresses[first] - place.offset;
    Price price{1, 1};
    if (place.space == Space::GLOBAL && in_.space != Space::CONST) {
      price = sectors_of(request);
      if (in_.op == Op::LOAD_FRAGMENT || in_.op == Op::STORE_FRAGMENT) price.least = price.work;  // It has no choice.
    } else if (place.space == Space::SHARED) {
      if (!leads_its_fusion(request)) return;
      price = takes_turns() ? atomic_passes_of(request) : passes_of(request, in_.op == Op::LOAD);
    } else if (place.space != Space::LOCAL || in_.space == Space::PARAM) {
      return;
    }
    const u32 index = tally_for(place, writes, request.size);
    Tally& tally = meter_.tallies[index];
    tally.requests++, tally.work += price.work, tally.least += price.least;
    if (place.space == Space::LOCAL) {
      if (tally.requests == 1) tally.worst_offsets[0] = place.offset;
      for_each_lane(request.lanes,
                    [&](int lane) { tally.is_indexed |= request.addresses[lane] - start != tally.worst_offsets[0]; });
    } else if (price.work > price.least) {
      keep_evidence(tally, meter_.first_offsets[index], request, start, price);
    }
  }

  bool takes_turns() const {
    if (in_.op != Op::ATOMIC) return false;
    return !(meter_.is_increment[pc_] && u32(operands_[in_.b].bits[__builtin_ctz(lanes_)]) == 1);
  }

  // Widens the request if it is the first part of a wider one. The other parts cost nothing.
  bool leads_its_fusion(Request& request) const {
    for (const Fusion& fusion : meter_.fusions[pc_]) {
      bool is_aligned = fusion.size;
      for_each_lane(request.lanes,
                    [&](int lane) { is_aligned &= (request.addresses[lane] & (fusion.size - 1)) == fusion.offset; });
      if (!is_aligned) continue;
      request.size = fusion.size;
      return fusion.is_first;
    }
    return true;
  }

  u32 tally_for(const Place& place, bool writes, u32 size) {
    for (const u32 index : meter_.tallies_at[pc_]) {
      const Tally& tally = meter_.tallies[index];
      if (tally.label == place.label && tally.site == site_ && tally.writes == writes) return index;
    }
    Tally tally{};
    tally.space = i64(place.space), tally.site = site_, tally.label = place.label, tally.writes = writes;
    tally.size = size;
    std::fill_n(tally.steps, 3, NO_STEP);
    meter_.tallies_at[pc_].push_back(meter_.tallies.size());
    meter_.tallies.push_back(tally);
    meter_.first_offsets.emplace_back();
    return meter_.tallies.size() - 1;
  }

  void keep_evidence(Tally& tally, FirstOffsets& firsts, const Request& request, i64 start, Price price) {
    if (price.work - price.least > tally.worst_work - tally.worst_least) {
      tally.worst_work = price.work, tally.worst_least = price.least, tally.worst_lanes = request.lanes;
      for_each_lane(request.lanes, [&](int lane) { tally.worst_offsets[lane] = request.addresses[lane] - start; });
    }
    if (!firsts.block) firsts.block = warp_.block->serial;
    if (firsts.block != warp_.block->serial) return;
    const u32* extents = machine_.config.block;
    const u32 apart[3] = {1, extents[0], extents[0] * extents[1]};
    for_each_lane(request.lanes, [&](int lane) {
      const Thread& thread = warp_.threads[lane];
      const i64 offset = request.addresses[lane] - start;
      if (firsts.by_thread.size() >= MOST_FIRSTS || !firsts.by_thread.emplace(thread.index, offset).second) return;
      for (int axis = 0; axis < 3; axis++) {
        if (tally.steps[axis] != NO_STEP || !thread.id[axis]) continue;
        const auto neighbour = firsts.by_thread.find(thread.index - apart[axis]);
        if (neighbour != firsts.by_thread.end()) tally.steps[axis] = offset - neighbour->second;
      }
    });
  }

  static constexpr size_t MOST_FIRSTS = 600;  // Past the first neighbour in y or z of any block.

  Machine& machine_;
  Meter& meter_;
  Warp& warp_;
  const Instruction& in_;
  Operands operands_;
  u32 lanes_, site_, pc_;
};

[[gnu::noinline]] inline void measure(Machine& machine, Warp& warp, const Instruction& in, Operands operands, u32 lanes,
                                      u32 site) {
  Measurement(machine, warp, in, operands, lanes, site).take();
}
