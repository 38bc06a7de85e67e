// What lies behind the handles of streams, events and graphs. What orders their work is in ordering.py.
#pragma once
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "errors.h"

// Graphs gained data on their edges in CUDA 13, and several calls a parameter for it.
#if CUDART_VERSION >= 13000
#define SINCE_13(...) __VA_ARGS__
#else
#define SINCE_13(...)
#endif

namespace standin {

// Guards the handles and the state of captures. It is never held while the program's own code runs.
std::recursive_mutex handles_lock;
using HandlesLock = std::lock_guard<std::recursive_mutex>;

// The program's constructors and destructors may call CUDA before or after ours would run.
template <typename T, typename Tag = void>
T& lasting() {
  static T& value = *new T();
  return value;
}

// Knows which handles of a type exist, so that a stale or unset one is never followed.
template <typename T>
class Handle {
 public:
  Handle() {
    const HandlesLock lock(handles_lock);
    all().insert(this);
  }
  Handle(const Handle&) = delete;
  ~Handle() { retire(); }

  void retire() {
    const HandlesLock lock(handles_lock);
    all().erase(this);
  }
  static bool exists(const T* handle) {
    const HandlesLock lock(handles_lock);
    return all().count(handle);
  }
  static std::set<const Handle*>& all() { return lasting<std::set<const Handle*>>(); }
};

template <typename T>
cudaError_t check_handle(const T* handle, const std::string& noun, cudaError_t error) {
  if (T::exists(handle)) return cudaSuccess;
  return refuse(error, "the " + noun + " here has been destroyed, or was never created",
                "create it before its first use, and destroy it after its last");
}

using Nodes = std::vector<cudaGraphNode_t>;

// One piece of work, for a stream or a graph's node. Its type says which of the members count.
struct Task {
  explicit Task(cudaGraphNodeType type) : type(type) {}

  cudaGraphNodeType type;
  Caller caller;
  cudaKernelNodeParams kernel = {};
  std::string arguments;  // Packed as the kernel takes them.
  bool is_cooperative = false;
  cudaMemcpy3DParms copy = {};
  cudaMemsetParams fill = {};
  cudaHostNodeParams host = {};
  std::shared_ptr<CUgraph_st> child;
  cudaGraphConditionalHandle condition = 0;
  bool is_loop = false, is_switch = false;
  std::vector<std::shared_ptr<CUgraph_st>> bodies;  // Of a conditional node.
  cudaEvent_t event = nullptr;
  cudaMemAllocNodeParams memory = {};
  bool frees_first = false;  // For an allocation that the last launch of its graph may have left behind.
};

// As in copies.py.
enum class Manner { SYNCHRONOUS, ASYNCHRONOUS, IN_GRAPH };

cudaError_t perform(const Task& task, cudaStream_t stream, Manner manner);

// From cudaStreamBeginCapture to cudaStreamEndCapture.
struct Capture {
  cudaGraph_t graph;
  cudaStreamCaptureMode mode;
  pthread_t thread;
  u64 id;
  std::vector<CUstream_st*> streams;  // The first began it, and the others joined through events.
  bool is_invalidated = false, has_ended = false;
};

}  // namespace standin

// Streams and events are never deleted, so that no later one gets the same handle.
struct CUstream_st : Handle<CUstream_st> {
  cudaStream_t name = this;  // As the checker knows it.
  unsigned flags = 0;
  int priority = 0;
  std::map<int, cudaLaunchAttributeValue> attributes;
  std::shared_ptr<Capture> capture;
  Nodes frontier;  // In a capture: what the next node depends on.
};

struct CUevent_st : Handle<CUevent_st> {
  unsigned flags = 0;
  double milliseconds = 0;           // 0 until it is recorded.
  std::shared_ptr<Capture> capture;  // If it was last recorded in one.
  Nodes frontier;
};

struct CUgraphNode_st : Handle<CUgraphNode_st> {
  CUgraphNode_st(cudaGraph_t graph, const Task& task) : graph(graph), task(task) {}

  cudaGraph_t graph;
  Task task;
  Nodes dependencies;
  bool is_enabled = true;
  std::map<int, cudaLaunchAttributeValue> attributes;
  std::vector<void*> argument_pointers;   // What cudaGraphKernelNodeGetParams hands out.
  std::vector<cudaGraph_t> body_handles;  // What adding a conditional node hands out.

  // Once its graph is planned.
  cudaStream_t lane = nullptr;
  bool is_awaited = false;  // By a node in another lane.
};

struct CUgraph_st : Handle<CUgraph_st> {
  std::vector<std::unique_ptr<CUgraphNode_st>> nodes;       // In the order of their creation.
  std::map<cudaGraphNode_t, cudaGraphNode_t> clones;        // In a clone: its node for each of the original's.
  std::map<cudaGraphConditionalHandle, unsigned> defaults;  // Conditions that each launch sets first.

  // Once it is planned.
  Nodes order;
  std::vector<cudaStream_t> lanes;

  cudaGraphNode_t add(const Task& task, const Nodes& dependencies) {
    nodes.push_back(std::make_unique<CUgraphNode_st>(this, task));
    nodes.back()->dependencies = dependencies;
    return nodes.back().get();
  }
};

struct CUgraphExec_st : Handle<CUgraphExec_st> {
  std::unique_ptr<CUgraph_st> graph;
  unsigned long long flags = 0;
};

namespace standin {

bool is_default(cudaStream_t stream) { return u64(stream) <= u64(cudaStreamPerThread); }
bool is_legacy(cudaStream_t stream) { return stream == cudaStreamLegacy || (!stream && !is_per_thread); }

cudaError_t check_stream(cudaStream_t stream) {
  return is_default(stream) ? cudaSuccess : check_handle(stream, "stream", cudaErrorInvalidResourceHandle);
}
cudaError_t check_event(cudaEvent_t event) { return check_handle(event, "event", cudaErrorInvalidResourceHandle); }
cudaError_t check_graph(cudaGraph_t graph) { return check_handle(graph, "graph", cudaErrorInvalidValue); }
cudaError_t check_node(cudaGraphNode_t node) { return check_handle(node, "graph's node", cudaErrorInvalidValue); }
cudaError_t check_exec(cudaGraphExec_t exec) { return check_handle(exec, "executable graph", cudaErrorInvalidValue); }

CUstream_st& state_of(cudaStream_t stream) {
  if (is_legacy(stream)) return lasting<CUstream_st>();
  if (!is_default(stream)) return *stream;
  thread_local CUstream_st* const own = new CUstream_st();
  own->name = cudaStreamPerThread;
  return *own;
}

// Gives a list to the program, which first asks for the length alone.
template <typename T>
cudaError_t give_list(T* items, size_t* count, const std::vector<T>& list) {
  if (!count) return fail(cudaErrorInvalidValue);
  for (size_t i = 0; items && i < *count; i++) items[i] = i < list.size() ? list[i] : T();
  *count = items ? std::min(*count, list.size()) : list.size();
  return cudaSuccess;
}

}  // namespace standin
