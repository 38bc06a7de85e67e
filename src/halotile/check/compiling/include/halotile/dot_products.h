// Some compilers refuse their own __dp4a and __dp2a under -G. The instructions themselves are fine.
#pragma once

#define HALOTILE_DOT(name, instruction, Packed, Bytes, Sum) \
  static __device__ inline Sum halotile_##name(Packed a, Bytes b, Sum c) { \
    asm(instruction " %0, %1, %2, %0;" : "+r"(c) : "r"(*(Sum*)&a), "r"(*(Sum*)&b)); \
    return c; \
  }
#define HALOTILE_DOTS(name, instruction, Narrow) \
  HALOTILE_DOT(name, instruction ".s32.s32", int, int, int) \
  HALOTILE_DOT(name, instruction ".u32.u32", unsigned, unsigned, unsigned) \
  HALOTILE_DOT(name, instruction ".s32.s32", Narrow, char4, int) \
  HALOTILE_DOT(name, instruction ".u32.u32", u##Narrow, uchar4, unsigned)

HALOTILE_DOTS(dp4a, "dp4a", char4)
HALOTILE_DOTS(dp2a_lo, "dp2a.lo", short2)
HALOTILE_DOTS(dp2a_hi, "dp2a.hi", short2)
#define __dp4a halotile_dp4a
#define __dp2a_lo halotile_dp2a_lo
#define __dp2a_hi halotile_dp2a_hi
