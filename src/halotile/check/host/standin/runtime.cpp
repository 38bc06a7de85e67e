// The stand-in for the CUDA runtime. This is the only translation unit.
#undef _FORTIFY_SOURCE  // It would define some of the functions in system_calls.h.

#include "graph_nodes.h"
#include "textures.h"
#include "per_thread.h"
// Last, since it brings in CUDA's C++ overloads, which would make the names in per_thread.h ambiguous.
#include "blas.h"
#include "fourier.h"

// Calls that change nothing but speed. Their signatures vary between CUDA versions, hence the aliases.
API standin_succeed() { return cudaSuccess; }
#define HARMLESS(name) asm(".globl " #name "\n.set " #name ", standin_succeed")
HARMLESS(cudaCtxResetPersistingL2Cache);
HARMLESS(cudaDeviceSetSharedMemConfig);
HARMLESS(cudaFuncSetSharedMemConfig);
HARMLESS(cudaMemAdvise);
HARMLESS(cudaMemAdvise_v2);
HARMLESS(cudaMemPrefetchAsync);
HARMLESS(cudaMemPrefetchAsync_ptsz);
HARMLESS(cudaMemPrefetchAsync_v2);
HARMLESS(cudaMemPrefetchAsync_v2_ptsz);
HARMLESS(cudaProfilerStart);
HARMLESS(cudaProfilerStop);
