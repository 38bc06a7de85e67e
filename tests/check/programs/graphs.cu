// Graphs, captured and built by hand.
#include "ordering.cuh"

__global__ void racing(int* to) { to[threadIdx.x] += 1; }  // error race

cudaGraphExec_t instantiate(cudaGraph_t graph, int flags = 0) {
  cudaGraphExec_t exec;
  EXPECT(!cudaGraphInstantiate(&exec, graph, flags));
  return exec;
}

void begin(Scene& s) { EXPECT(!cudaStreamBeginCapture(s.first, cudaStreamCaptureModeGlobal)); }

cudaGraph_t end(Scene& s, cudaError_t expected = cudaSuccess) {
  cudaGraph_t graph;
  EXPECT(cudaStreamEndCapture(s.first, &graph) == expected);
  return graph;
}

cudaGraph_t fork_and_join(Scene& s, int value) {
  begin(s);
  s.order(s.first, s.second);
  set<<<1, N, 0, s.first>>>(s.a, value);
  cudaMemsetAsync(s.b, 0, BYTES, s.second);
  s.order(s.second, s.first);
  add<<<1, N, 0, s.first>>>(s.b, s.a);
  cudaMemcpyAsync(s.pinned, s.b, BYTES, DOWN, s.first);
  cudaLaunchHostFunc(s.first, [](void* data) { ++*(int*)data; }, s.pinned);
  return end(s);
}

void capture_and_update() {
  Scene s;
  const cudaGraph_t graph = fork_and_join(s, 3);
  size_t nodes, roots;
  cudaGraphGetNodes(graph, nullptr, &nodes);
  cudaGraphGetRootNodes(graph, nullptr, &roots);
  EXPECT(nodes == 5 && roots == 2 && last_of(s.a) == 0);

  const cudaGraphExec_t exec = instantiate(graph);
  cudaGraphDestroy(graph);
  cudaGraphLaunch(exec, s.first);
  cudaGraphLaunch(exec, s.loose);  // An executable waits for its own last launch.
  cudaStreamSynchronize(s.loose);
  EXPECT(s.pinned[0] == 4 && s.pinned[1] == 3);

  cudaGraphExecUpdateResultInfo outcome;
  EXPECT(!cudaGraphExecUpdate(exec, fork_and_join(s, 8), &outcome));
  cudaGraphLaunch(exec, s.first);
  EXPECT(s.pinned[1] == 8);  // error race host code
  begin(s);
  EXPECT(cudaGraphExecUpdate(exec, end(s), &outcome) && outcome.result == cudaGraphExecUpdateErrorTopologyChanged);
}

void unordered_branches() {
  Scene s;
  begin(s);
  s.order(s.first, s.second);
  racing<<<1, N, 0, s.first>>>(s.a);
  racing<<<1, N, 0, s.second>>>(s.a);
  s.order(s.second, s.first);
  cudaGraphLaunch(instantiate(end(s)), s.first);
}

void built_by_hand() {
  Scene s;
  cudaGraph_t graph, clone, outer;
  cudaGraphNode_t fill, kernel, gap, copy, child, record, twin;
  const cudaMemsetParams sevens = {s.a, 0, 7, 4, N, 1};
  void* arguments[] = {&s.b, &s.a};
  cudaKernelNodeParams launch = {(void*)add, 1, N, 0, arguments};
  cudaGraphCreate(&graph, 0);
  cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &sevens);
  cudaGraphAddKernelNode(&kernel, graph, &fill, 1, &launch);
  cudaGraphAddEmptyNode(&gap, graph, &kernel, 1);
  cudaGraphAddMemcpyNode1D(&copy, graph, &gap, 1, s.pinned, s.b, BYTES, DOWN);  // error race no path in the graph

  cudaGraphCreate(&outer, 0);
  cudaGraphAddChildGraphNode(&child, outer, nullptr, 0, graph);
  cudaGraphAddEventRecordNode(&record, outer, &child, 1, s.event);
  cudaGraphLaunch(instantiate(outer), s.loose);
  cudaEventSynchronize(s.event);
  EXPECT(s.pinned[N - 1] == 7);

  const cudaGraphExec_t exec = instantiate(graph);
  cudaGraphKernelNodeGetParams(kernel, &launch);
  *(int**)launch.kernelParams[1] = s.b;
  cudaGraphExecKernelNodeSetParams(exec, kernel, &launch);
  for (int i = 0; i < 2; i++) cudaGraphLaunch(exec, 0);
  cudaGraphNodeSetEnabled(exec, kernel, false);
  cudaGraphLaunch(exec, 0);
  EXPECT(last_of(s.pinned) == 28);

  // Only this clone lacks an edge.
  cudaGraphClone(&clone, graph);
  cudaGraphNodeFindInClone(&twin, gap, clone);
  cudaGraphDestroyNode(twin);
  cudaGraphLaunch(instantiate(clone), 0);
}

void memory_nodes() {
  Scene s;
  int *scratch, *kept;
  begin(s);
  cudaMallocAsync(&scratch, BYTES, s.first);
  set<<<1, N, 0, s.first>>>(scratch, 2);
  add<<<1, N, 0, s.first>>>(s.a, scratch);
  cudaFreeAsync(scratch, s.first);
  cudaMallocAsync(&kept, BYTES, s.first);  // error api-error again
  const cudaGraph_t graph = end(s);
  const cudaGraphExec_t exec = instantiate(graph);
  for (int i = 0; i < 2; i++) {
    EXPECT(!cudaGraphLaunch(exec, s.first));
    set<<<1, N, 0, s.first>>>(kept, 1);
    cudaFreeAsync(kept, s.first);
  }
  EXPECT(last_of(s.a) == 4);
  set<<<1, N>>>(scratch, 1);  // error invalid-pointer freed
  EXPECT(!cudaGraphLaunch(exec, s.first) && cudaGraphLaunch(exec, s.first));
  EXPECT(!cudaGraphLaunch(instantiate(graph, cudaGraphInstantiateFlagAutoFreeOnLaunch), s.first));
}

void illegal_in_a_capture() {
  Scene s;
  int* fresh;
  cudaGraph_t graph;
  begin(s);
  EXPECT(cudaMalloc(&fresh, 4) == 900);  // error api-error cudaMallocAsync
  EXPECT(cudaMemsetAsync(s.a, 0, 4, s.first) == 901);
  EXPECT(!end(s, cudaErrorStreamCaptureInvalidated));
  begin(s);
  EXPECT(cudaStreamSynchronize(s.first) == 900);  // error api-error waits
  end(s, cudaErrorStreamCaptureInvalidated);
  begin(s);
  EXPECT(cudaMemcpy(s.a, s.b, BYTES, ACROSS) == 906);  // error api-error Async
  end(s, cudaErrorStreamCaptureInvalidated);
  begin(s);
  s.order(s.first, s.second);
  set<<<1, N, 0, s.second>>>(s.a, 1);
  EXPECT(cudaStreamEndCapture(s.first, &graph) == 904);                   // error api-error nothing waits
  EXPECT(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal) == 900);  // error api-error default stream

  cudaStreamBeginCapture(s.first, cudaStreamCaptureModeRelaxed);
  EXPECT(!cudaMalloc(&fresh, 4) && !cudaMemsetAsync(s.b, 0, 4, s.loose) && end(s));
}

#if CUDART_VERSION >= 13000
#define NO_EDGE_DATA nullptr,
#else
#define NO_EDGE_DATA
#endif

__global__ void count_down(int* left, cudaGraphConditionalHandle go_on) { cudaGraphSetConditional(go_on, --*left); }

// Its first body counts down, and each later one writes its own number.
cudaGraph_t conditional(cudaGraphConditionalNodeType type, unsigned size, int value, Scene& s) {
  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaGraphCreate(&graph, 0);
  cudaGraphNodeParams any = {cudaGraphNodeTypeConditional};
  cudaGraphConditionalHandleCreate(&any.conditional.handle, graph, value, value < 0 ? 0 : cudaGraphCondAssignDefault);
  any.conditional.type = type, any.conditional.size = size;
  cudaGraphAddNode(&node, graph, nullptr, NO_EDGE_DATA 0, &any);  // error uninitialized-read nothing has set
  for (unsigned i = 0; i < size; i++) {
    const cudaGraph_t body = any.conditional.phGraph_out[i];
    cudaStreamBeginCaptureToGraph(s.first, body, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal);
    if (i == 0) count_down<<<1, 1, 0, s.first>>>(s.managed, any.conditional.handle);
    if (i > 0) set<<<1, 1, 0, s.first>>>(s.managed, i);
    cudaStreamEndCapture(s.first, nullptr);
  }
  return graph;
}

void conditional_nodes() {
  Scene s;
  const auto result_of = [&](cudaGraphConditionalNodeType type, unsigned size, int value) {
    *s.managed = 5;
    cudaGraphLaunch(instantiate(conditional(type, size, value, s)), s.first);
    cudaStreamSynchronize(s.first);
    return *s.managed;
  };
  EXPECT(result_of(cudaGraphCondTypeWhile, 1, 1) == 0 && result_of(cudaGraphCondTypeWhile, 1, 0) == 5);
  EXPECT(result_of(cudaGraphCondTypeIf, 2, 7) == 4 && result_of(cudaGraphCondTypeIf, 2, 0) == 1);
  EXPECT(result_of(cudaGraphCondTypeSwitch, 3, 2) == 2 && result_of(cudaGraphCondTypeSwitch, 3, 3) == 5);
  result_of(cudaGraphCondTypeIf, 1, -1);
}

int main() {
  capture_and_update();
  unordered_branches();
  built_by_hand();
  memory_nodes();
  conditional_nodes();
  illegal_in_a_capture();
}
