// Arithmetic for all of a warp's running lanes at once. The commonest forms have a loop of their own, which
// the compiler turns into vector instructions. The rest go through arithmetic.h, which defines them all.
#pragma once
#include "definedness.h"
#include "shortcuts.h"
#include "wraps.h"

// A comparison's answer, as 0 or 1, for each way in which two values can be related.
struct Answers {
  u64 less, equal, greater, unordered;

  // In the order of Compare.
  static const Answers& of(u8 how) {
    static constexpr Answers ALL[] = {
        {0, 1, 0, 0}, {1, 0, 1, 0}, {1, 0, 0, 0}, {1, 1, 0, 0}, {0, 0, 1, 0}, {0, 1, 1, 0},  // Ordered.
        {0, 1, 0, 1}, {1, 0, 1, 1}, {1, 0, 0, 1}, {1, 1, 0, 1}, {0, 0, 1, 1}, {0, 1, 1, 1},  // Unordered.
        {1, 1, 1, 0}, {0, 0, 0, 1},                                                          // NUM and IS_NAN.
    };
    return ALL[how];
  }
};

// One lane, of which an operand is undefined.
[[gnu::noinline]] inline void compute_undefined(Machine& machine, Thread& thread, const Instruction& in) {
  const Cell a = machine.cell(thread, in.a), b = machine.cell(thread, in.b), c = machine.cell(thread, in.c),
             e = machine.cell(thread, in.e);
  Cell result;
  if (in.op == Op::SELP) {
    result = c.bits & 1 ? a : b;
    if (c.origin) result = {result.bits, machine.origin_of(thread, in, c) | COMPUTED, 0, ~0ull};
  } else {
    result = defined_cell(as_register(in, evaluate(in, a.bits, b.bits, c.bits, e.bits)));
    const Spread spread = spread_undefined(in, a, b, c, e);
    if ((result.undefined = as_register(in, spread.undefined))) {
      const Cell* blamed = &a;  // The first, but rather one that has not been logged yet.
      for (const Cell* next : {&b, &c, &e}) {
        if (next->origin && (!blamed->origin || was_stored(*blamed))) blamed = next;
      }
      result.origin = machine.origin_of(thread, in, *blamed) | (spread.computed ? COMPUTED : 0);
    }
  }
  machine.set(thread, in.d, result);
}

[[gnu::noinline]] inline void compute_in_general(const Instruction& in, Operands operands, const Lanes& lanes) {
  const Register &a = operands[in.a], &b = operands[in.b], &c = operands[in.c], &e = operands[in.e];
  lanes.fill_one_by_one(
      operands[in.d], [&](int l) { return as_register(in, evaluate(in, a.bits[l], b.bits[l], c.bits[l], e.bits[l])); });
}

// Division by zero gives all ones, as arithmetic.h has it.
inline u64 divide_32(const Instruction& in, u32 a, u32 b) {
  const bool is_remainder = in.op == Op::REM;
  if (!b) return ~0ull;
  if (in.type == Type::U32) return i32(is_remainder ? a % b : a / b);
  if (i32(b) == -1) return is_remainder ? 0 : i32(-a);
  return is_remainder ? i32(a) % i32(b) : i32(a) / i32(b);
}

// For lanes whose operands are all defined.
[[gnu::flatten, gnu::noinline]] inline void compute_defined(const Instruction& in, Operands operands,
                                                            const Lanes& lanes, u32 site) {
  Register& d = operands[in.d];
  const u64 *a = operands[in.a].bits, *b = operands[in.b].bits, *c = operands[in.c].bits;
  const Wraps wraps(operands[in.a], operands[in.b], lanes);
  const auto give = [&](auto value) { lanes.fill(d, value); };
  const auto give_32 = [&](bool is_product, auto exact) {
    give(exact);
    if (lanes.any([&](int l) { return (d.bits[l] + 0x80000000) >> 32; }) | wraps.lanes())
      mark_wraps(d, wraps, lanes.mask, site, is_product);
  };
  const auto give_64 = [&](auto value) {
    give(value);
    carry_wraps(d, wraps, wraps.lanes());
  };
  const auto give_typed = [&](int bits, auto value) {
    const Extender result = Extender::of_result(in, bits);
    give([&](int l) { return result(value(l)); });
  };
  const auto give_float = [&](auto value) { give([&](int l) { return u64(i32(float_bits(value(l)))); }); };
  const auto give_double = [&](auto value) { give([&](int l) { return bit_cast<u64>(double(value(l))); }); };
  const auto as_double = [](u64 bits) { return bit_cast<double>(bits); };

  switch (Shortcut(in.shortcut)) {
    case MOVE:
      return copy_lanes(d, operands[in.a], lanes);
    case ADD_32:
      return give_32(false, [&](int l) { return a[l] + b[l]; });
    case SUB_32:
      return give_32(false, [&](int l) { return a[l] - b[l]; });
    case MUL_32:
      return give_32(true, [&](int l) { return a[l] * b[l]; });
    case SHL_32:
      return give_32(true, [&](int l) { return (a[l] << (b[l] & 31)) & -u64((b[l] & 0xffffffe0) == 0); });
    case ADD_64:
      return give_64([&](int l) { return a[l] + b[l]; });
    case SUB_64:
      return give_64([&](int l) { return a[l] - b[l]; });
    case MUL_64:
      return give_64([&](int l) { return a[l] * b[l]; });
    case SHL_64:
      return give_64([&](int l) { return (a[l] << (b[l] & 63)) & -u64((b[l] & 0xffffffc0) == 0); });
    case AND_BITS:
      return give_typed(width(in.type), [&](int l) { return a[l] & b[l]; });
    case OR_BITS:
      return give_typed(width(in.type), [&](int l) { return a[l] | b[l]; });
    case XOR_BITS:
      return give_typed(width(in.type), [&](int l) { return a[l] ^ b[l]; });
    case TAKE_PART:
      return give_typed(width(in.type), [a, shift = in.immediate](int l) { return a[l] >> shift; });
    case JOIN_PARTS: {
      const u64 bits = width(in.type), mask = low_bits(bits);
      return give_typed(2 * bits, [&](int l) { return b[l] << bits | (a[l] & mask); });
    }
    case FROM_WINDOW:
      return give([&](int l) { return from_shared_window(a[l]); });
    case SELECT: {
      give([&](int l) { return b[l] ^ ((a[l] ^ b[l]) & -(c[l] & 1)); });
      return for_each_lane(wraps.lanes(), [&](int l) {
        const bool takes_a = c[l] & 1;
        if ((takes_a ? wraps.in_a : wraps.in_b) >> l & 1) set_wrap(d, l, (takes_a ? wraps.a : wraps.b).wrap[l]);
      });
    }
    case RESIZE: {
      const bool widens = width(in.from) == 32 && width(in.type) == 64;
      const u32 wrong = widens ? wrong_lanes(wraps.a, wraps.in_a, in.from) : 0;
      const Extender source = Extender::of_operand(in.from);
      give_typed(width(in.type), [&](int l) { return source(a[l]); });
      return carry_wraps(d, wraps, wrong);
    }
    case MUL_WIDE: {
      const u32 wrong = wrong_lanes(wraps.a, wraps.in_a, in.type) | wrong_lanes(wraps.b, wraps.in_b, in.type);
      const Extender factor = Extender::of_operand(in.type);
      give([&](int l) { return factor(a[l]) * factor(b[l]); });
      return carry_wraps(d, wraps, wrong);
    }
    case MUL_HIGH_32: {
      const Extender factor = Extender::of_operand(in.type);
      return give_typed(32, [&](int l) { return factor(a[l]) * factor(b[l]) >> 32; });
    }
    case DIVIDE_32: {
      const u32 wrong = wrong_lanes(wraps.a, wraps.in_a, in.type);
      lanes.fill_one_by_one(d, [&](int l) { return divide_32(in, a[l], b[l]); });
      return divide_wraps(d, wraps, wrong, in.op == Op::REM);
    }
    case SHIFT_RIGHT: {
      // An unsigned shift is how a hash takes its best bits. A signed one stands for a division.
      const u32 wrong = in.type == Type::S32 ? wraps.in_a : 0;
      const Extender source = Extender::of_operand(in.type);
      const u64 sign_bit = is_signed(in.type);
      give_typed(width(in.type), [&](int l) {
        const u64 value = source(a[l]), signs = -(value >> 63 & sign_bit);
        return (((value ^ signs) >> (b[l] & 63)) & -u64((b[l] & 0xffffffc0) == 0)) ^ signs;
      });
      return divide_wraps(d, wraps, wrong, false);
    }
    case EXTREME:
    case COMPARE_INTEGERS: {
      const Extender source = Extender::of_operand(in.type);
      const u64 bias = in.type == Type::U64 ? 1ull << 63 : 0;  // Vector comparisons are signed.
      const auto ranked = [&](u64 bits) { return i64(source(bits) ^ bias); };
      if (in.shortcut == EXTREME) {
        const u64 flip = in.op == Op::MAX ? ~0ull : 0;
        return give_typed(width(in.type),
                          [&](int l) { return b[l] ^ ((a[l] ^ b[l]) & (-u64(ranked(a[l]) < ranked(b[l])) ^ flip)); });
      }
      const Answers answer = Answers::of(in.mode);
      return give([&](int l) {
        return ranked(a[l]) < ranked(b[l]) ? answer.less : ranked(a[l]) > ranked(b[l]) ? answer.greater : answer.equal;
      });
    }
    case COMPARE_F32: {
      const Answers answer = Answers::of(in.mode);
      const u32 less = answer.less, equal = answer.equal, greater = answer.greater, unordered = answer.unordered;
      return give([&](int l) {
        const float x = as_float(a[l]), y = as_float(b[l]);
        return u64(x < y ? less : x > y ? greater : x == y ? equal : unordered);
      });
    }
    case ADD_F32:
      return give_float([&](int l) { return as_float(a[l]) + as_float(b[l]); });
    case SUB_F32:
      return give_float([&](int l) { return as_float(a[l]) - as_float(b[l]); });
    case MUL_F32:
      return give_float([&](int l) { return as_float(a[l]) * as_float(b[l]); });
    case DIV_F32:
      return give_float([&](int l) { return as_float(a[l]) / as_float(b[l]); });
    case FMA_F32:
      return give_float([&](int l) { return std::fma(as_float(a[l]), as_float(b[l]), as_float(c[l])); });
    case NEG_F32:
      return give_float([&](int l) { return -as_float(a[l]); });
    case ABS_F32:
      return give_float([&](int l) { return std::fabs(as_float(a[l])); });
    case S32_TO_F32:
      return give_float([&](int l) { return float(i32(a[l])); });
    case F64_TO_F32:
      return give_float([&](int l) { return float(as_double(a[l])); });
    case F32_TO_F64:
      return give_double([&](int l) { return as_float(a[l]); });
    case ADD_F64:
      return give_double([&](int l) { return as_double(a[l]) + as_double(b[l]); });
    case SUB_F64:
      return give_double([&](int l) { return as_double(a[l]) - as_double(b[l]); });
    case MUL_F64:
      return give_double([&](int l) { return as_double(a[l]) * as_double(b[l]); });
    case FMA_F64:
      return give_double([&](int l) { return std::fma(as_double(a[l]), as_double(b[l]), as_double(c[l])); });
    default:
      return compute_in_general(in, operands, lanes);
  }
}

[[gnu::noinline]] inline void compute_with_undefined(Machine& machine, Warp& warp, const Instruction& in,
                                                     Operands operands, u32 lanes, u32 undefined, u32 site) {
  for_each_lane(undefined, [&](int lane) { compute_undefined(machine, warp.threads[lane], in); });
  if (const u32 rest = lanes & ~undefined) compute_defined(in, operands, Lanes(rest, warp.live), site);
}

inline void compute(Machine& machine, Warp& warp, const Instruction& in, Operands operands, const Lanes& lanes,
                    u32 site) {
  const u32 undefined = lanes.mask & (operands[in.a].undefined_lanes | operands[in.b].undefined_lanes |
                                      operands[in.c].undefined_lanes | operands[in.e].undefined_lanes);
  if (undefined && in.shortcut != MOVE)
    return compute_with_undefined(machine, warp, in, operands, lanes.mask, undefined, site);
  compute_defined(in, operands, lanes, site);
}
