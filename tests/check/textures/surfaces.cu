// Prints what surfaces, and the rarer forms of fetch, give in and around small arrays: a line for each case.
#include <cstdio>
#include <vector>

constexpr int WIDTH = 6, HEIGHT = 3, DEPTH = 2;
enum Shape { LINE, PLANE, VOLUME, LINES, PLANES };

unsigned* results;

void print_results(const char* title, int shape, int detail, int count) {
  cudaDeviceSynchronize();
  printf("%s %d %d:", title, shape, detail);
  for (int i = 0; i < count; i++) printf(" %x", results[i]);
  printf("\n");
}

cudaMemcpy3DParms whole_copy(cudaArray_t array, void* host, size_t texel_bytes, bool is_upload) {
  cudaMemcpy3DParms copy = {};
  cudaArrayGetInfo(nullptr, &copy.extent, nullptr, array);
  copy.extent.height += !copy.extent.height, copy.extent.depth += !copy.extent.depth;
  (is_upload ? copy.srcPtr : copy.dstPtr) = {host, WIDTH * texel_bytes, WIDTH, copy.extent.height};
  (is_upload ? copy.dstArray : copy.srcArray) = array;
  copy.kind = is_upload ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
  return copy;
}

template <typename T>
cudaResourceDesc numbered_array(Shape shape) {
  const bool is_layered = shape >= LINES;
  const cudaExtent extent = {WIDTH, shape == LINE || shape == LINES ? 0u : HEIGHT, shape >= VOLUME ? DEPTH : 0u};
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<T>();
  cudaResourceDesc resource = {cudaResourceTypeArray};
  cudaMalloc3DArray(&resource.res.array.array, &format, extent, cudaArraySurfaceLoadStore | is_layered);
  std::vector<T> texels;
  for (int i = 0; i < WIDTH * HEIGHT * DEPTH; i++) texels.push_back(T(7 * i + 1));
  const cudaMemcpy3DParms copy = whole_copy(resource.res.array.array, texels.data(), sizeof(T), true);
  cudaMemcpy3D(&copy);
  return resource;
}

// From one before each axis to one past it.
__device__ int3 spot() { return make_int3(threadIdx.x % 8 - 1, threadIdx.x / 8 % 5 - 1, threadIdx.x / 40 - 1); }

template <typename T>
__global__ void load(cudaSurfaceObject_t surface, Shape shape, cudaSurfaceBoundaryMode mode, unsigned* results) {
  const int x = spot().x * int(sizeof(T)), y = spot().y, z = spot().z;
  results[threadIdx.x] = shape == LINE     ? surf1Dread<T>(surface, x, mode)
                         : shape == PLANE  ? surf2Dread<T>(surface, x, y, mode)
                         : shape == VOLUME ? surf3Dread<T>(surface, x, y, z, mode)
                         : shape == LINES  ? surf1DLayeredread<T>(surface, x, z, mode)
                                           : surf2DLayeredread<T>(surface, x, y, z, mode);
}

// One thread, since clamping sends several stores to one texel.
template <typename T>
__global__ void store(cudaSurfaceObject_t surface, Shape shape, cudaSurfaceBoundaryMode mode) {
  for (int i = 0; i < 12; i++) {
    const int x = (i * 3 % 8 - 1) * int(sizeof(T)), y = i % 5 - 1, z = i % 3;
    const T value = 200 + i;
    if (shape == LINE) surf1Dwrite(value, surface, x, mode);
    if (shape == PLANE) surf2Dwrite(value, surface, x, y, mode);
    if (shape == VOLUME) surf3Dwrite(value, surface, x, y, z, mode);
    if (shape == LINES) surf1DLayeredwrite(value, surface, x, z, mode);
    if (shape == PLANES) surf2DLayeredwrite(value, surface, x, y, z, mode);
  }
}

template <typename T>
void use_surface(Shape shape, cudaSurfaceBoundaryMode mode) {
  const cudaResourceDesc resource = numbered_array<T>(shape);
  const int detail = 10 * mode + sizeof(T);
  cudaSurfaceObject_t surface;
  cudaCreateSurfaceObject(&surface, &resource);
  load<T><<<1, 160>>>(surface, shape, mode, results);
  print_results("load", shape, detail, 160);

  store<T><<<1, 1>>>(surface, shape, mode);
  std::vector<T> texels(WIDTH * HEIGHT * DEPTH);
  const cudaMemcpy3DParms copy = whole_copy(resource.res.array.array, texels.data(), sizeof(T), false);
  cudaMemcpy3D(&copy);
  std::copy(texels.begin(), texels.end(), results);
  print_results("store", shape, detail, texels.size());
}

enum Form { OFFSET, GATHER_OFFSET, WHOLE_COORDINATES, HALVES, FORMS };

__global__ void fetch(cudaTextureObject_t texture, int form, uint4* results) {
  const int column = spot().x, row = spot().y;
  const float x = column + 0.25f, y = row + 0.75f;
  uint4 r = {};
#define RESULTS "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w)
  if (form == OFFSET)
    asm("tex.2d.v4.f32.f32 {%0, %1, %2, %3}, [%4, {%5, %6}], {2, -1};" : RESULTS : "l"(texture), "f"(x), "f"(y));
  if (form == GATHER_OFFSET)
    asm("tld4.r.2d.v4.f32.f32 {%0, %1, %2, %3}, [%4, {%5, %6}], {-2, 1};" : RESULTS : "l"(texture), "f"(x), "f"(y));
  if (form == WHOLE_COORDINATES)
    asm("tex.2d.v4.f32.s32 {%0, %1, %2, %3}, [%4, {%5, %6}];" : RESULTS : "l"(texture), "r"(column), "r"(row));
  if (form == HALVES)
    asm("tex.2d.v2.f16x2.f32 {%0, %1}, [%2, {%3, %4}];" : "=r"(r.x), "=r"(r.y) : "l"(texture), "f"(x), "f"(y));
  results[threadIdx.x] = r;
}

// An H100 refuses to launch with a query of array_size or num_mipmap_levels.
__global__ void query(cudaTextureObject_t texture, cudaSurfaceObject_t surface, unsigned* results) {
#define ASK(instruction, object) asm(instruction ".b32 %0, [%1];" : "=r"(*results++) : "l"(object))
  ASK("txq.width", texture);
  ASK("txq.height", texture);
  ASK("txq.depth", texture);
  ASK("suq.width", surface);
  ASK("suq.height", surface);
  ASK("suq.depth", surface);
}

cudaTextureObject_t texture_of(const cudaResourceDesc& resource, cudaTextureAddressMode edge, bool is_filtered) {
  const cudaTextureDesc how = {{edge, edge, edge}, cudaTextureFilterMode(is_filtered)};
  cudaTextureObject_t texture;
  cudaCreateTextureObject(&texture, &resource, &how, nullptr);
  return texture;
}

int main() {
  cudaMallocManaged(&results, 4096);
  for (const Shape shape : {LINE, PLANE, VOLUME, LINES, PLANES}) {
    for (const auto mode : {cudaBoundaryModeZero, cudaBoundaryModeClamp}) {
      use_surface<unsigned char>(shape, mode);
      use_surface<unsigned>(shape, mode);
    }
  }
  for (int form = 0; form < FORMS; form++) {
    for (const auto edge : {cudaAddressModeClamp, cudaAddressModeBorder}) {
      fetch<<<1, 40>>>(texture_of(numbered_array<float>(PLANE), edge, true), form, reinterpret_cast<uint4*>(results));
      print_results("fetch", form, edge, 160);
    }
  }
  for (const Shape shape : {LINE, PLANE, VOLUME, LINES, PLANES}) {
    const cudaResourceDesc resource = numbered_array<float>(shape);
    cudaSurfaceObject_t surface;
    cudaCreateSurfaceObject(&surface, &resource);
    query<<<1, 1>>>(texture_of(resource, cudaAddressModeClamp, false), surface, results);
    print_results("query", shape, 0, 6);
  }
  return cudaGetLastError();
}
