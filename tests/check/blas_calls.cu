// Calls cuBLAS and its small neighbours. With no argument every call is right, and the results are printed.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cufft.h>
#include <curand.h>
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <cstring>

constexpr int SIZE = 64;
constexpr auto N = CUBLAS_OP_N, T = CUBLAS_OP_T;
cublasHandle_t handle;
const float two = 2, half_of = 0.5f, zero = 0;

// Small whole numbers, which every type holds exactly.
template <typename Number = float>
Number* filled(int seed, int count = SIZE) {
  Number host[2 * SIZE], *device;
  for (int i = 0; i < count; i++) host[i] = Number(float((i * i + seed * i + seed) % 11 - 5));
  cudaMalloc(&device, count * sizeof(Number));
  cublasSetVector(count, sizeof(Number), host, 1, device, 1);
  return device;
}

float* blank(int count = SIZE) {
  float* device;
  cudaMalloc(&device, count * sizeof(float));
  return device;
}

template <typename Number>
void show(const char* name, const Number* device, int count = SIZE) {
  Number host[2 * SIZE];
  cublasGetVector(count, sizeof(Number), device, 1, host, 1);
  printf("%s", name);
  for (int i = 0; i < count; i++) printf(" %.9g", double(float(host[i])));
  printf("\n");
}

float** pointers(float* first, float* second) {
  float *host[] = {first, second}, **device;
  cudaMalloc(&device, sizeof host);
  cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice);
  return device;
}

// D, of 3 x 4, from the transpose of A, of 5 x 3, and B.
void with_epilogue(cublasLtEpilogue_t epilogue, float* d, float* bias, float* auxiliary, int order = 0) {
  cublasLtHandle_t light;
  cublasLtMatmulDesc_t product;
  cublasLtMatrixLayout_t layouts[3];
  const int64_t shapes[3][2] = {{5, 3}, {5, 4}, {3, 4}}, auxiliary_step = 3;
  const float alpha = 0.03125f;
  cublasLtCreate(&light);
  cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSA, &T, sizeof T);
  cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue);
  cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias);
  cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, &auxiliary, sizeof auxiliary);
  cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, &auxiliary_step, 8);
  for (int i = 0; i < 3; i++) {
    cublasLtMatrixLayoutCreate(&layouts[i], CUDA_R_32F, shapes[i][0], shapes[i][1], shapes[i][order]);
    cublasLtMatrixLayoutSetAttribute(layouts[i], CUBLASLT_MATRIX_LAYOUT_ORDER, &order, sizeof order);
  }
  cublasLtMatmul(light, product, &alpha, filled(1), layouts[0], filled(2), layouts[1], &zero, d, layouts[2], d,
                 layouts[2], nullptr, nullptr, 0, 0);
  cublasLtDestroy(light);
}

void products() {
  float *a = filled(1), *b = filled(2), *c;
  cublasSgemm(handle, T, N, 3, 4, 5, &two, a, 6, b, 7, &half_of, c = filled(3), 4), show("gemm", c);
  cublasSgemmStridedBatched(handle, N, T, 3, 4, 5, &two, a, 3, 16, b, 4, 0, &zero, c = blank(24), 3, 12, 2);
  show("strided", c, 24);
  c = blank(24);
  cublasSgemmBatched(handle, N, T, 3, 4, 5, &two, pointers(a, a + 16), 3, pointers(b, b), 4, &zero, pointers(c, c + 12),
                     3, 2);
  show("batched", c, 24);
  // A call is repeated as it is, after a change to an input, and onto its own result.
  c = blank(12), b = filled(3);
  for (int i = 0; i < 3; i++) {
    if (i == 2) cudaMemcpy(b, filled(2), SIZE * sizeof(float), cudaMemcpyDeviceToDevice);
    cublasSgemm(handle, T, N, 3, 4, 5, &two, a, 6, b, 7, &zero, c, 3);
  }
  for (int i = 0; i < 2; i++) cublasSgemm(handle, T, N, 3, 4, 5, &two, a, 6, b, 7, &two, c, 3);
  show("repeated", c, 12);
  cublasSgemv(handle, T, 5, 3, &two, a, 6, b, -2, &half_of, c = filled(3), 3), show("gemv", c);
  cublasSger(handle, 3, 4, &two, a, 1, b, 2, c = filled(3), 4), show("ger", c);

  const half half_two = 2.0f, half_half = 0.5f;
  half* h = filled<half>(3);
  cublasHgemm(handle, T, N, 3, 4, 5, &half_two, filled<half>(1), 6, filled<half>(2), 7, &half_half, h, 4),
      show("half", h);
  const auto BF16 = CUDA_R_16BF;
  const float third = 1 / 3.0f;
  nv_bfloat16* g = filled<nv_bfloat16>(3);
  cublasGemmEx(handle, T, N, 3, 4, 5, &third, filled<nv_bfloat16>(1), BF16, 6, filled<nv_bfloat16>(2), BF16, 7, &zero,
               g, BF16, 3, CUDA_R_32F, CUBLAS_GEMM_DEFAULT_TENSOR_OP);
  show("bfloat", g, 12);
  const int one = 1, none = 0;
  int* sums = filled<int>(3);
  cublasGemmEx(handle, T, N, 3, 4, 5, &one, filled<int8_t>(1), CUDA_R_8I, 6, filled<int8_t>(2), CUDA_R_8I, 7, &none,
               sums, CUDA_R_32I, 3, CUBLAS_COMPUTE_32I, CUBLAS_GEMM_DEFAULT);
  show("integers", sums, 12);
  const cuDoubleComplex i = {0, 1}, nought = {0, 0};
  auto z = (cuDoubleComplex*)filled<double>(3);
  cublasZgemm(handle, CUBLAS_OP_C, N, 3, 4, 5, &i, (cuDoubleComplex*)filled<double>(1), 6,
              (cuDoubleComplex*)filled<double>(2), 7, &nought, z, 3);
  show("complex", (double*)z, 24);

  float *before = blank(12), *bias = blank(4);
  with_epilogue(CUBLASLT_EPILOGUE_GELU_AUX_BIAS, c = blank(12), filled(4), before), show("gelu", c, 12);
  with_epilogue(CUBLASLT_EPILOGUE_DGELU_BGRAD, c, bias, before), show("dgelu", c, 12), show("bgrad", bias, 3);
  with_epilogue(CUBLASLT_EPILOGUE_BGRADB, c, bias, nullptr), show("bgradb", bias, 4);
  with_epilogue(CUBLASLT_EPILOGUE_RELU, c, nullptr, nullptr, CUBLASLT_ORDER_ROW), show("by_rows", c, 12);
}

void vectors() {
  float *a = filled(1), *b = filled(2), *c, dot, sum;
  int place;
  cublasSgeam(handle, T, N, 3, 4, &two, a, 6, &half_of, b, 7, c = blank(12), 3), show("geam", c, 12);
  cublasSaxpy(handle, 9, &two, a, 2, c = filled(3), 1), show("axpy", c);
  cublasSscal(handle, 9, &two, c = filled(3), 3), show("scal", c);
  cublasScopy(handle, 9, a, 1, c = blank(9), -1), show("copy", c, 9);
  c = filled(3);
  cublasSswap(handle, 9, c, 1, c + 9, 1), show("swap", c);
  cublasSdot(handle, 9, a, 2, b, 1, &dot), cublasSasum(handle, 9, a, 1, &sum), cublasIsamin(handle, 9, a, 1, &place);
  printf("reductions %g %g %d\n", dot, sum, place);
  cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE);
  cublasSnrm2(handle, 9, a, 1, c = blank(1)), cublasSscal(handle, 9, c, b, 1), show("on_device", b, 9);
  cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_HOST);

  // The last column of B has no value, and that of C is never used.
  cudaMemset(b = blank(20), 0, 15 * sizeof(float));
  cublasSgemm(handle, N, N, 3, 4, 5, &two, a, 3, b, 5, &zero, c = blank(12), 3), show("padded", c, 9);

  curandGenerator_t on_device, on_host;
  float host[4];
  curandCreateGenerator(&on_device, CURAND_RNG_PSEUDO_DEFAULT), curandSetPseudoRandomGeneratorSeed(on_device, 7);
  curandCreateGeneratorHost(&on_host, CURAND_RNG_PSEUDO_DEFAULT), curandSetPseudoRandomGeneratorSeed(on_host, 7);
  curandGenerateUniform(on_device, c = blank(4), 4), show("random", c, 4);
  curandGenerateUniform(on_host, host, 4),
      printf("random_host %.9g %.9g %.9g %.9g\n", host[0], host[1], host[2], host[3]);
}

// The comment on a line is the kind of its finding, and some of its words.
void faults() {
  float *a = filled(1), *b = filled(2), *c = blank(12), host[SIZE];
  cublasSgemm(handle, N, N, 3, 5, 5, &two, a, 3, b, 5, &zero, c, 3);  // out-of-bounds: writes C
  cublasSgemm(handle, T, N, 3, 4, 5, &two, a, 3, b, 5, &zero, c, 3);  // launch-config: leading dimension
  cublasSaxpy(handle, 9, &two, host, 1, b, 1);                        // invalid-pointer: host memory
  cublasSaxpy(handle, 9, &two, a, -8, b, 1);                          // out-of-bounds: reads x
  cublasSdot(handle, 9, a, 1, c, 1, host);                            // uninitialized-read: reads y
  cublasSscal(nullptr, 9, &two, a, 1);                                // invalid-pointer: handle
  cublasSscal(handle, 9, a, b, 1);                                    // host-crash: device memory
}

void transforms() {
  cufftHandle batched, forward, inverse;
  cufftPlan1d(&batched, 5, CUFFT_C2C, 2), cufftPlan2d(&forward, 3, 4, CUFFT_R2C),
      cufftPlan2d(&inverse, 3, 4, CUFFT_C2R);
  float *x = filled(1), *y = blank();
  cufftExecC2C(batched, (cufftComplex*)x, (cufftComplex*)y, CUFFT_INVERSE);
  show("inverse_fft", y, 20);
  cufftExecR2C(forward, x, (cufftComplex*)x);
  show("in_place_fft", x, 18);
  cufftExecC2R(inverse, (cufftComplex*)x, y);
  show("round_trip", y, 12);
}

void faulty_transforms() {
  cufftHandle plan;
  cufftPlan1d(&plan, SIZE, CUFFT_R2C, 1);
  float* x = filled(1);
  cufftExecR2C(plan, x, (cufftComplex*)x);  // out-of-bounds: cufftExecR2C writes the output
  cufftExecC2R(plan, (cufftComplex*)x, x);  // api-error: not for CUFFT_C2R
}

__global__ void clear(float* x) { x[blockIdx.x] = 0; }

void after_a_kernel() {
  float *x = blank(), sum;
  clear<<<SIZE, 1>>>(x);
  cublasSasum(handle, SIZE, x, 1, &sum);
}

void unwritten_sum() {
  float *c = blank(12), host[12];
  cublasSgemm(handle, N, N, 3, 4, 5, &two, filled(1), 3, filled(2), 5, &two, c, 3);  // Adds to nothing.
  cudaMemcpy(host, c, sizeof host, cudaMemcpyDeviceToHost);
}

int main(int count, char** arguments) {
  const char* const scenario = count > 1 ? arguments[1] : "";
  nvtxRangePushA("all");
  cublasCreate(&handle);
  cufftHandle plan;
  int size = 8;
  if (!*scenario) products(), vectors(), transforms();
  if (!strcmp(scenario, "faults")) faulty_transforms(), faults();
  if (!strcmp(scenario, "kernel")) after_a_kernel();
  if (!strcmp(scenario, "unwritten")) unwritten_sum();
  if (!strcmp(scenario, "cublasSsyrk")) cublasSsyrk(handle, CUBLAS_FILL_MODE_LOWER, N, 1, 1, &two, 0, 1, &two, 0, 1);
  if (!strcmp(scenario, "cuFFT's advanced")) cufftPlanMany(&plan, 1, &size, &size, 2, 16, &size, 1, 8, CUFFT_C2C, 1);
  nvtxRangePop();
  return cublasDestroy(handle);
}
