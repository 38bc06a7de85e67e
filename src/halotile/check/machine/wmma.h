// wmma.load and wmma.store. Operand a is the matrix's generic address, b its leading dimension, and the list its
// registers. The layouts, and the alignment that each form really needs, are those of ptxas's code for sm_90.
#pragma once
#include "fragments.h"

// An instruction's `immediate`. Elements of under a byte are moved as bytes.
struct FragmentAccess {
  u8 lines, length, run, band;
  u8 element_bits;          // The leading dimension's unit.
  bool is_across;           // Whether neighbours in memory belong to neighbouring lines.
  bool is_factor;           // Otherwise it is a sum.
  u8 documented_alignment;  // Of the address.
};

// A matrix in memory. Its "rows" are its columns if it is column-major.
struct StoredMatrix {
  u64 address;
  i64 pitch;  // In bytes, as is `row_bytes`.
  int rows, row_bytes;
};

inline bool becomes_ldmatrix(const FragmentAccess& access, int size, Space space) {
  return space == Space::SHARED && access.is_factor && (size == 2 || (size == 1 && !access.is_across));
}

inline int needed_alignment(const FragmentAccess& access, int size, Space space) {
  if (becomes_ldmatrix(access, size, space)) return 16;
  if (!access.is_across) return access.run * size;
  return size == 2 ? 4 : size;
}

inline void check_storage(Machine& machine, Thread& thread, const Instruction& in, const StoredMatrix& matrix,
                          i64 leading) {
  const auto access = bit_cast<FragmentAccess>(in.immediate);
  const bool stores = in.op == Op::STORE_FRAGMENT;
  const auto complain = [&](const char* kind, const std::string& text, bool is_error) {
    machine.complain(thread, in, kind, (stores ? "stores a wmma fragment " : "loads a wmma fragment ") + text,
                     is_error);
  };
  const auto with_leading = [&] { return "with a leading dimension of " + std::to_string(leading); };
  const Space space = space_of(matrix.address);
  if (space == Space::LOCAL)
    return complain("invalid-pointer", "in a local array; keep the matrix in shared or global memory", true);

  const int needed = needed_alignment(access, width(in.type) / 8, space);
  const int wanted = std::max<int>(needed, access.documented_alignment);
  if (matrix.address % wanted) {
    complain("misaligned",
             "at an address that is " + std::to_string(matrix.address % wanted) + " bytes past a multiple of " +
                 std::to_string(wanted),
             matrix.address % needed);
  }
  const i64 pitch_bits = leading * access.element_bits;
  if (pitch_bits % (8 * std::min(wanted, 16))) {
    const std::string multiple = std::to_string(128 / access.element_bits);
    complain("misaligned", with_leading() + "; pad it to a multiple of " + multiple + " elements (16 bytes)",
             pitch_bits % (8 * needed));
  }
  // A load that repeats one row, with a leading dimension of 0, is a common way to spread a bias.
  if (std::abs(matrix.pitch) < matrix.row_bytes) {
    const std::string length = std::to_string(8 * matrix.row_bytes / access.element_bits);
    complain(stores ? "race" : "out-of-bounds",
             with_leading() + ", so its rows of " + length + " elements overlap; pass the whole matrix's row length",
             stores);
  }
}

inline bool lanes_agree(Machine& machine, Thread* lanes, const Instruction& in, u64 address, i32 leading) {
  for (int lane = 1; lane < WARP; lane++) {
    if (machine.use(lanes[lane], in, in.a, Event::UNDEFINED_ADDRESS) == address &&
        i32(machine.use(lanes[lane], in, in.b)) == leading)
      continue;
    machine.complain(lanes[lane], in, "barrier-divergence",
                     "gives wmma another pointer or leading dimension than lane 0 does; the whole warp moves one "
                     "tile, so compute its place from the warp's number");
    return false;
  }
  return true;
}

inline void transfer_fragment(Machine& machine, Thread* lanes, const Instruction& in) {
  const auto access = bit_cast<FragmentAccess>(in.immediate);
  const FragmentLayout layout{access.lines, access.length, access.run, access.band};
  const bool stores = in.op == Op::STORE_FRAGMENT;
  const int size = width(in.type) / 8, packed = per_register(in.type);
  const Cell base = machine.cell(lanes[0], in.a);
  const i32 leading = machine.use(lanes[0], in, in.b);
  const StoredMatrix matrix{machine.use(lanes[0], in, in.a, Event::UNDEFINED_ADDRESS),
                            i64(leading) * access.element_bits / 8, access.is_across ? layout.length : layout.lines,
                            size * (access.is_across ? layout.lines : layout.length)};

  // After a fault the places stay empty, and the access is skipped.
  std::array<Place, WARP> rows{};
  std::array<bool, WARP> changed{};
  if (!base.origin && lanes_agree(machine, lanes, in, matrix.address, leading)) {
    check_storage(machine, lanes[0], in, matrix, leading);
    for (int row = 0; row < matrix.rows; row++) {
      rows[row] =
          locate(machine, lanes[row], in, matrix.address + row * matrix.pitch, matrix.row_bytes, 1, stores, base.wrap);
    }
  }

  const int pieces = access.is_across ? packed : 1, piece_size = size * packed / pieces;
  for (int element = 0; element < layout.elements_per_lane(); element += packed) {
    const Spot corner = layout.corner(element);
    const i32 operand = machine.list(in)[element / packed];
    for (int lane = 0; lane < WARP; lane++) {
      const Spot spot = layout.of_lane(corner, lane);
      Cell word = stores ? machine.cell(lanes[lane], operand) : Cell{};
      for (int piece = 0; piece < pieces; piece++) {
        const int row = access.is_across ? spot.position + piece : spot.line;
        const int at = size * (access.is_across ? spot.line : spot.position), shift = 8 * size * piece;
        if (!stores) {
          insert_element(word, shift, read_cell(machine, lanes[lane], in, rows[row], at, piece_size));
        } else if (rows[row].data) {
          changed[row] |= write_cell(machine, lanes[lane], in, rows[row], at, piece_size,
                                     extract_element(word, shift, 8 * piece_size));
        }
      }
      if (!stores) machine.set(lanes[lane], operand, fragment_register(in.type, word));
    }
  }
  // Which lane moves an element is left open, so one lane answers for each row.
  for (int row = 0; row < matrix.rows; row++)
    record(machine, lanes[row], in, rows[row], matrix.row_bytes, stores, changed[row]);
}
