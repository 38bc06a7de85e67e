// Long filters whose transforms fit in a block. One kernel goes from the samples to the finished outputs.
#include "ops/depthwise/long/kernels/products.cuh"
#include "ops/depthwise/long/kernels/samples.cuh"

namespace halotile {

// A block for each filter, term and partition.
template <typename B, int BITS, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(THREADS_FOR<BITS>, BLOCKS_PER_SM)
    filter_spectra(HT_SOURCE(B, b), unsigned* flag, Complex<typename B::R>* spectra, HT_JOB) {
  extern __shared__ __align__(16) char shared[];
  unsigned filter = blockIdx.x;
  const unsigned product = job.products.pop(filter);
  Points<typename B::R> v;
  B{b, job.b, b_gate, job.b}.template load<THREADS_FOR<BITS>>(v, job.of_b(filter, product), threadIdx.x, flag);
  Tile<typename B::R>{shared, BITS, 0}.forward(v);
  write_points<BITS>(v, spectra + (i64(blockIdx.x) << BITS));
}

template <typename A, typename B, int BITS>
struct SegmentFactors {
  using R = typename A::R;
  const Job& job;
  OutputTile tile;
  A a;
  B b;
  unsigned* flag;
  const Complex<R>* spectra;

  HT_INLINE bool is_empty(unsigned product) const { return job.of_a(tile, product).is_empty(); }
  HT_INLINE void load_a(Points<R>& v, unsigned product) const {
    a.template load<THREADS_FOR<BITS>>(v, job.of_a(tile, product), threadIdx.x, flag);
  }
  HT_INLINE void load_b(Points<R>& v, unsigned product) const {
    b.template load<THREADS_FOR<BITS>>(v, job.of_b(tile.filter, product), threadIdx.x, flag);
  }
  HT_INLINE const Complex<R>* spectrum(unsigned product) const {
    return spectra + (i64(tile.filter * job.products.value + product) << BITS);
  }
};

// A block for each share of each tile.
template <typename A, typename B, typename Out, int BITS, bool STORED, bool MANY, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(THREADS_FOR<BITS>, BLOCKS_PER_SM)
    convolve_segments(HT_SOURCE(A, a), HT_SOURCE(B, b), HT_SINK(Out), unsigned* flag,
                      const Complex<typename A::R>* spectra, HT_JOB) {
  extern __shared__ __align__(16) char shared[];
  unsigned number = blockIdx.x;
  const unsigned share = MANY ? job.shares.pop(number) : 0, from = share * job.per_share;
  const OutputTile tile = job.tile(number);
  const SegmentFactors<A, B, BITS> factors{job,  tile,   {a, job.a, a_gate, job.a_gate}, {b, job.b, b_gate, job.b},
                                           flag, spectra};
  Points<typename A::R> v;
  sum_products<BITS, STORED, MANY>(v, factors, from, min(from + job.per_share, job.products.value), shared);
  Out{bias, out_gate, residual, out + share * job.share_step}.template store<THREADS_FOR<BITS>>(v, job, tile,
                                                                                                threadIdx.x);
}

}  // namespace halotile
