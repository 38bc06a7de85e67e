// cuFFT's plans and transforms. The checker keeps the plans and does the arithmetic: see fourier.py.
#pragma once
#include <cufft.h>

#include "errors.h"

namespace fourier {

using standin::ask;

template <typename... Values>
cufftResult status_of(const char* request, Values... values) {
  const standin::Reply reply = ask(request, values...);
  return reply.error ? CUFFT_EXEC_FAILED : cufftResult(reply.first);
}

cufftResult make(cufftHandle plan, int rank, const int* sizes, cufftType type, int batch, size_t* work_size) {
  if (rank < 1 || rank > 3 || !sizes) return CUFFT_INVALID_SIZE;
  if (work_size) *work_size = 0;
  return status_of("fourier_plan", plan, type, batch, rank, sizes[0], sizes[rank / 2], sizes[rank - 1]);
}

}  // namespace fourier

cufftResult cufftCreate(cufftHandle* plan) {
  if (!plan) return CUFFT_INVALID_VALUE;
  *plan = standin::ask("fourier_create").first;
  return CUFFT_SUCCESS;
}
cufftResult cufftDestroy(cufftHandle plan) { return fourier::status_of("fourier_destroy", plan); }
cufftResult cufftSetStream(cufftHandle plan, cudaStream_t stream) {
  return fourier::status_of("fourier_stream", plan, stream);
}

cufftResult cufftMakePlan1d(cufftHandle plan, int x, cufftType type, int batch, size_t* work_size) {
  return fourier::make(plan, 1, &x, type, batch, work_size);
}
cufftResult cufftMakePlan2d(cufftHandle plan, int x, int y, cufftType type, size_t* work_size) {
  const int sizes[] = {x, y};
  return fourier::make(plan, 2, sizes, type, 1, work_size);
}
cufftResult cufftMakePlan3d(cufftHandle plan, int x, int y, int z, cufftType type, size_t* work_size) {
  const int sizes[] = {x, y, z};
  return fourier::make(plan, 3, sizes, type, 1, work_size);
}
// Without the embeddings, cuFFT ignores the strides and distances too.
cufftResult cufftMakePlanMany(cufftHandle plan, int rank, int* sizes, int* in_embedding, int, int, int* out_embedding,
                              int, int, cufftType type, int batch, size_t* work_size) {
  if (in_embedding || out_embedding) standin::lacks("cuFFT's advanced data layout");
  return fourier::make(plan, rank, sizes, type, batch, work_size);
}

cufftResult cufftPlan1d(cufftHandle* plan, int x, cufftType type, int batch) {
  return cufftCreate(plan) ? CUFFT_INVALID_VALUE : cufftMakePlan1d(*plan, x, type, batch, nullptr);
}
cufftResult cufftPlan2d(cufftHandle* plan, int x, int y, cufftType type) {
  return cufftCreate(plan) ? CUFFT_INVALID_VALUE : cufftMakePlan2d(*plan, x, y, type, nullptr);
}
cufftResult cufftPlan3d(cufftHandle* plan, int x, int y, int z, cufftType type) {
  return cufftCreate(plan) ? CUFFT_INVALID_VALUE : cufftMakePlan3d(*plan, x, y, z, type, nullptr);
}
cufftResult cufftPlanMany(cufftHandle* plan, int rank, int* sizes, int* in_embedding, int, int, int* out_embedding, int,
                          int, cufftType type, int batch) {
  if (cufftCreate(plan)) return CUFFT_INVALID_VALUE;
  return cufftMakePlanMany(*plan, rank, sizes, in_embedding, 1, 0, out_embedding, 1, 0, type, batch, nullptr);
}

cufftResult cufftExecC2C(cufftHandle plan, cufftComplex* in, cufftComplex* out, int direction) {
  return fourier::status_of("fourier_run", plan, CUFFT_C2C, in, out, direction == CUFFT_INVERSE);
}
cufftResult cufftExecZ2Z(cufftHandle plan, cufftDoubleComplex* in, cufftDoubleComplex* out, int direction) {
  return fourier::status_of("fourier_run", plan, CUFFT_Z2Z, in, out, direction == CUFFT_INVERSE);
}
cufftResult cufftExecR2C(cufftHandle plan, cufftReal* in, cufftComplex* out) {
  return fourier::status_of("fourier_run", plan, CUFFT_R2C, in, out, false);
}
cufftResult cufftExecD2Z(cufftHandle plan, cufftDoubleReal* in, cufftDoubleComplex* out) {
  return fourier::status_of("fourier_run", plan, CUFFT_D2Z, in, out, false);
}
cufftResult cufftExecC2R(cufftHandle plan, cufftComplex* in, cufftReal* out) {
  return fourier::status_of("fourier_run", plan, CUFFT_C2R, in, out, true);
}
cufftResult cufftExecZ2D(cufftHandle plan, cufftDoubleComplex* in, cufftDoubleReal* out) {
  return fourier::status_of("fourier_run", plan, CUFFT_Z2D, in, out, true);
}
