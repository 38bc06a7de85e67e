// Runs of elements held in 32-bit registers, and moved with the widest accesses that their size allows.
#pragma once
#include "ops/common/indexing.cuh"

namespace halotile {

template <typename T> constexpr int VECTOR = 16 / sizeof(T);  // Elements in a 16-byte access.

// Every index must be known at compile time, or the words move to local memory.
template <typename T, int N> struct Pack {
  static constexpr int BYTES = N * sizeof(T), WORDS = ceil_div(BYTES, 4), ACCESS = access_bytes(BYTES);
  unsigned word[WORDS];

  HT_INLINE sum_t<T> operator[](int i) const {
    if constexpr (sizeof(T) == 8) return __hiloint2double(word[2 * i + 1], word[2 * i]);
    else if constexpr (sizeof(T) == 4) return __uint_as_float(word[i]);
    else if constexpr (is_same<T, __half>) return __half2float(__ushort_as_half(word[i / 2] >> 16 * (i % 2)));
    else return __uint_as_float(i % 2 ? word[i / 2] & 0xffff0000u : word[i / 2] << 16);
  }

  static HT_INLINE Pack rounded(const sum_t<T> (&values)[N]) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < WORDS; i++) {
      if constexpr (sizeof(T) == 8) {
        pack.word[i] = i % 2 ? __double2hiint(values[i / 2]) : __double2loint(values[i / 2]);
      } else if constexpr (sizeof(T) == 4) {
        pack.word[i] = __float_as_uint(values[i]);
      } else {
        const float low = values[2 * i], high = 2 * i + 1 < N ? values[(2 * i + 1) % N] : 0.0f;
        if constexpr (is_same<T, __half>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pack.word[i]) : "f"(high), "f"(low));
        else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pack.word[i]) : "f"(high), "f"(low));
      }
    }
    return pack;
  }

  // Copies element `from` of another pack, bit for bit, into element `i`. Fill a zeroed pack in rising order.
  template <int M> HT_INLINE void take(int i, const Pack<T, M>& other, int from) {
    if constexpr (sizeof(T) == 2) {
      const unsigned source = other.word[from / 2];
      if (i % 2) word[i / 2] = __byte_perm(word[i / 2], source, from % 2 ? 0x7610 : 0x5410);
      else word[i / 2] = source >> 16 * (from % 2);
    } else {
#pragma unroll
      for (int w = 0; w < sizeof(T) / 4; w++) word[i * sizeof(T) / 4 + w] = other.word[from * sizeof(T) / 4 + w];
    }
  }

  // `source` must be aligned to ACCESS bytes.
  static HT_INLINE Pack load(const T* source) {
    Pack pack{};
#pragma unroll
    for (int i = 0; i < BYTES / ACCESS; i++) {
      if constexpr (ACCESS == 16) {
        const uint4 piece = reinterpret_cast<const uint4*>(source)[i];
        pack.word[4 * i] = piece.x, pack.word[4 * i + 1] = piece.y;
        pack.word[4 * i + 2] = piece.z, pack.word[4 * i + 3] = piece.w;
      } else if constexpr (ACCESS == 8) {
        const uint2 piece = reinterpret_cast<const uint2*>(source)[i];
        pack.word[2 * i] = piece.x, pack.word[2 * i + 1] = piece.y;
      } else if constexpr (ACCESS == 4) {
        pack.word[i] = reinterpret_cast<const unsigned*>(source)[i];
      } else {
        pack.word[i / 2] |= unsigned(reinterpret_cast<const unsigned short*>(source)[i]) << 16 * (i % 2);
      }
    }
    return pack;
  }

  // The pack `count` elements after `first` in shared memory, or zeros. In C++, a 16-bit one would cost an instruction to
  // merge with its register.
  static HT_INLINE Pack load_shared_if(unsigned is_wanted, const T* first, int count = 0) {
    if constexpr (BYTES > 2) return is_wanted ? load(first + count) : Pack{};
    Pack pack{};
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p ld.shared.u16 %0, [%2]; }"
                 : "+r"(pack.word[0])
                 : "r"(is_wanted), "l"(__cvta_generic_to_shared(first) + count * 2));
    return pack;
  }

  // The pack at `source` in global memory, or zeros. On a miss, L2 fetches the whole line.
  static HT_INLINE Pack load_global_if(unsigned is_wanted, const T* source) {
    static_assert(BYTES == ACCESS, "one access");
    const size_t address = __cvta_generic_to_global(source);
    Pack pack{};
    unsigned* w = pack.word;
#define HT_LOAD_IF(flag, load, ...) \
  asm("{ .reg .pred p; setp.ne.b32 p, " flag ", 0; @p ld.global.nc.L2::128B." load "; }" : __VA_ARGS__ : "r"(is_wanted), "l"(address))
    if constexpr (BYTES == 16) HT_LOAD_IF("%4", "v4.b32 {%0, %1, %2, %3}, [%5]", "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3]));
    else if constexpr (BYTES == 8) HT_LOAD_IF("%2", "v2.b32 {%0, %1}, [%3]", "+r"(w[0]), "+r"(w[1]));
    else if constexpr (BYTES == 4) HT_LOAD_IF("%1", "b32 %0, [%2]", "+r"(w[0]));
    else HT_LOAD_IF("%1", "u16 %0, [%2]", "+r"(w[0]));
#undef HT_LOAD_IF
    return pack;
  }

  // A store to shared memory, under a predicate. In C++, the compiler would work each address out again behind a branch of its own.
  HT_INLINE void store_shared_if(unsigned is_wanted, T* first, int count) const {
    static_assert(BYTES == ACCESS && BYTES < 16, "one narrow access");
    const size_t address = __cvta_generic_to_shared(first) + count * int(sizeof(T));
#define HT_STORE_IF(store, ...) \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.shared." store "; }" ::"r"(is_wanted), "l"(address), __VA_ARGS__)
    if constexpr (BYTES == 8) HT_STORE_IF("v2.b32 [%1], {%2, %3}", "r"(word[0]), "r"(word[1]));
    else if constexpr (BYTES == 4) HT_STORE_IF("b32 [%1], %2", "r"(word[0]));
    else HT_STORE_IF("u16 [%1], %2", "r"(word[0]));
#undef HT_STORE_IF
  }

  // A store is one access, so `target` must be aligned to the size of the pack.
  HT_INLINE void store_shared(T* target) const {
    static_assert(BYTES == ACCESS, "one access");
    if constexpr (BYTES == 16) *reinterpret_cast<uint4*>(target) = make_uint4(word[0], word[1], word[2], word[3]);
    else if constexpr (BYTES == 8) *reinterpret_cast<uint2*>(target) = make_uint2(word[0], word[1]);
    else if constexpr (BYTES == 4) *reinterpret_cast<unsigned*>(target) = word[0];
    else *reinterpret_cast<unsigned short*>(target) = word[0];
  }

  // In PTX, because the compiler splits a C++ vector store into words when a branch beside it stores elements.
  HT_INLINE void store_global(T* target) const {
    static_assert(BYTES == ACCESS, "one access");
    const size_t address = __cvta_generic_to_global(target);
    if constexpr (BYTES == 16) {
      asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(word[0]), "r"(word[1]), "r"(word[2]), "r"(word[3]));
    } else if constexpr (BYTES == 8) {
      asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(address), "r"(word[0]), "r"(word[1]));
    } else if constexpr (BYTES == 4) {
      asm volatile("st.global.b32 [%0], %1;" ::"l"(address), "r"(word[0]));
    } else {
      asm volatile("st.global.b16 [%0], %1;" ::"l"(address), "h"(static_cast<unsigned short>(word[0])));
    }
  }

  // The same under a predicate. Behind a branch, the arithmetic that feeds it could not overlap with any other.
  HT_INLINE void store_global_if(bool is_wanted, T* target) const {
    static_assert(BYTES == ACCESS, "one access");
    const size_t address = __cvta_generic_to_global(target);
#define HT_STORE_IF(store, ...) \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global." store "; }" ::"r"(int(is_wanted)), "l"(address), __VA_ARGS__)
    if constexpr (BYTES == 16) HT_STORE_IF("v4.b32 [%1], {%2, %3, %4, %5}", "r"(word[0]), "r"(word[1]), "r"(word[2]), "r"(word[3]));
    else if constexpr (BYTES == 8) HT_STORE_IF("v2.b32 [%1], {%2, %3}", "r"(word[0]), "r"(word[1]));
    else if constexpr (BYTES == 4) HT_STORE_IF("b32 [%1], %2", "r"(word[0]));
    else HT_STORE_IF("b16 [%1], %2", "h"(static_cast<unsigned short>(word[0])));
#undef HT_STORE_IF
  }

  // Elements `from` to `to`, one access each, and zeros for the rest: for the ends of a row.
  static HT_INLINE Pack load_part(const T* source, int from, int to) {
    Pack pack{};
#pragma unroll
    for (int i = 0; i < N; i++) pack.take(i, i >= from && i < to ? Pack<T, 1>::load(source + i) : Pack<T, 1>{}, 0);
    return pack;
  }

  HT_INLINE void store_part(T* target, int from, int to) const {
#pragma unroll
    for (int i = 0; i < N; i++) {
      Pack<T, 1> element{};
      element.take(0, *this, i);
      if (i >= from && i < to) element.store_global(target + i);
    }
  }

  // Drops the first `count` elements, fewer than 16 bytes of them, where `count` is only known at run time.
  HT_INLINE void drop_front(int count) {
    const int bytes = count * sizeof(T);
#pragma unroll
    for (int step = 2; step >= 1 && 4 * step >= sizeof(T); step--) {
#pragma unroll
      for (int i = 0; i + step < WORDS; i++) word[i] = bytes & 4 * step ? word[i + step] : word[i];
    }
    if constexpr (sizeof(T) == 2) {
#pragma unroll
      for (int i = 0; i + 1 < WORDS; i++) word[i] = __funnelshift_r(word[i], word[i + 1], bytes % 4 * 8);
    }
  }
};

template <typename T> using Vector = Pack<T, VECTOR<T>>;

}  // namespace halotile
