// Which bits of a result depend on bits that nothing wrote. Operations that only move bits are followed bit by
// bit, so that padding, bit fields and half-filled vectors raise no alarm.
#pragma once
#include "arithmetic.h"

inline u64 undefined_bits(const Cell& cell) { return cell.origin ? cell.undefined : 0; }

struct Spread {
  u64 undefined;
  bool computed;
};

inline Spread spread_undefined(const Instruction& in, const Cell& a, const Cell& b, const Cell& c, const Cell& e) {
  const u64 ua = undefined_bits(a), ub = undefined_bits(b), uc = undefined_bits(c), ue = undefined_bits(e);
  const auto moved = [&](u64 x, u64 y, u64 controls) -> Spread {
    return u32(controls) ? Spread{~0ull, true} : Spread{evaluate(in, x, y, c.bits, e.bits), false};
  };
  const int bits = width(in.op == Op::CVT ? in.from : in.type);
  const u64 mask = low_bits(bits), any = ua | ub | uc | ue;
  switch (in.op) {
    case Op::AND: return {(ua & ub) | (ua & b.bits) | (ub & a.bits), false};
    case Op::OR: return {(ua & ub) | (ua & ~b.bits) | (ub & ~a.bits), false};
    case Op::XOR:
    case Op::LOP3: return {any, true};
    case Op::SHL:
    case Op::SHR:
    case Op::BFE: return moved(ua, b.bits, ub | uc);
    case Op::SHF:
    case Op::PRMT:
    case Op::BFI:
    case Op::PACK:
    case Op::BREV:
    case Op::EXTRACT: return moved(ua, ub, uc | ue);
    case Op::CVT:
      if (!is_float(in.type) && !is_float(in.from) && !(in.flags & SAT)) return moved(ua, 0, 0);
      break;
    case Op::MUL:
    case Op::MULWIDE:
      // Not so for floats: the unwritten value could be a NaN.
      if (!is_float(in.type) && (!((ua | a.bits) & mask) || !((ub | b.bits) & mask))) return {0, false};
      break;
    default: break;
  }
  if (in.flags & PAIRED) return {(any & mask ? mask : 0) | (any >> bits & mask ? mask << bits : 0), true};
  return {any & mask ? ~0ull : 0, true};
}
