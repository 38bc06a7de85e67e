// Named wrappers for instructions that every GPU from sm_80 on has.
#pragma once
#include "ops/common/numeric.cuh"

namespace halotile {

// As the only launch bound, this gives a thread at most so many registers.
__host__ __device__ constexpr int threads_with(int registers) { return 65536 / registers / 128 * 128; }

// The shuffle shows the compiler that all lanes agree, so that it needs no second path for a divided warp.
HT_INLINE int warp_number() { return __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0); }

// Starts to fill 16 bytes of shared memory, through no register: `bytes` from global memory, then zeros.
HT_INLINE void copy_async(void* shared, const void* global, int bytes) {
  const unsigned address = __cvta_generic_to_shared(shared);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(global), "r"(bytes) : "memory");
}

// The same for all of 4, 8 or 16 aligned bytes, under a predicate. Each branch around such copies costs three more
// instructions.
template <int BYTES>
HT_INLINE void copy_async_if(bool is_wanted, void* shared, const void* global) {
  const unsigned address = __cvta_generic_to_shared(shared);
#define HT_COPY_IF(level) \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async." level ".shared.global [%0], [%1], %2; }" \
               ::"r"(address), "l"(global), "n"(BYTES), "r"(int(is_wanted)) : "memory")
  if constexpr (BYTES == 16) HT_COPY_IF("cg");  // Only whole vectors can bypass L1.
  else HT_COPY_IF("ca");
#undef HT_COPY_IF
}

// The same with no predicate, and with zeros in place of the bytes unless they are wanted.
template <int BYTES>
HT_INLINE void copy_async_or_zeros(bool is_wanted, void* shared, const void* global) {
  const unsigned address = __cvta_generic_to_shared(shared), bytes = is_wanted ? BYTES : 0;
#define HT_COPY(level) \
  asm volatile("cp.async." level ".shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(global), "n"(BYTES), "r"(bytes) : "memory")
  if constexpr (BYTES == 16) HT_COPY("cg");
  else HT_COPY("ca");
#undef HT_COPY
}

// Waits for this thread's copies. Other threads see them after the next barrier.
HT_INLINE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Starts to bring one line into L2, and ties up no register while it comes.
HT_INLINE void prefetch_line(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }

// sums (16 x 8) += a (16 x 16) b (16 x 8), across a warp. With g = lane / 4 and t = lane % 4, a thread holds
//   a: columns 2t and 2t + 1 of row g, then of row g + 8, then the same two words 8 columns on;
//   b: rows 2t and 2t + 1 of column g, then 8 rows on;
//   sums: columns 2t and 2t + 1 of row g, then of row g + 8.
template <typename T>
HT_INLINE void mma_16x8x16(float (&sums)[4], const unsigned* a, const unsigned* b) {
  static_assert(sizeof(T) == 2, "float16 or bfloat16");
  if constexpr (is_same<T, __half>) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  } else {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }
}

// The first half of that: a is 16 x 8, and b is 8 x 8.
template <typename T>
HT_INLINE void mma_16x8x8(float (&sums)[4], const unsigned* a, unsigned b) {
#define HT_MMA(type) \
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(a[0]), "r"(a[1]), "r"(b))
  if constexpr (is_same<T, __half>) HT_MMA("f16");
  else HT_MMA("bf16");
#undef HT_MMA
}

// Reads two or four 8 x 8 matrices of 16-bit elements from shared memory, a word of each. Lane 8 m + r gives the address
// of row r of matrix m. A thread gets columns 2t and 2t + 1 of row g, or if TRANSPOSED, those rows of column g.
template <int MATRICES, bool TRANSPOSED>
HT_INLINE void load_matrices(unsigned* words, const void* row) {
  const unsigned address = __cvta_generic_to_shared(row);
#define HT_LOAD(form, list, ...) asm volatile("ldmatrix.sync.aligned.m8n8." form ".shared.b16 " list ";" : __VA_ARGS__ : "r"(address))
#define HT_LOAD_TWO(form) HT_LOAD("x2" form, "{%0, %1}, [%2]", "=r"(words[0]), "=r"(words[1]))
#define HT_LOAD_FOUR(form) HT_LOAD("x4" form, "{%0, %1, %2, %3}, [%4]", "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]))
  if constexpr (MATRICES == 2 && TRANSPOSED) HT_LOAD_TWO(".trans");
  else if constexpr (MATRICES == 2) HT_LOAD_TWO("");
  else if constexpr (TRANSPOSED) HT_LOAD_FOUR(".trans");
  else HT_LOAD_FOUR("");
#undef HT_LOAD_FOUR
#undef HT_LOAD_TWO
#undef HT_LOAD
}

}  // namespace halotile
