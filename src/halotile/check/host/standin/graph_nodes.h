// Each type of node: adding one, and getting and setting its parameters, in a graph or in an executable.
#pragma once
#include "graph_edges.h"

namespace standin {

// Each of these makes a task from the parameters of a node, as the program gives them.

cudaError_t describe_kernel(Task& task, const cudaKernelNodeParams* kernel) {
  task.type = cudaGraphNodeTypeKernel;
  return kernel ? set_kernel(task, *kernel) : fail(cudaErrorInvalidValue);
}

cudaError_t describe_copy(Task& task, const cudaMemcpy3DParms* copy) {
  return copy ? give(&task, copy_task(*copy)) : fail(cudaErrorInvalidValue);
}

cudaError_t describe_flat_copy(Task& task, void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  return give(&task, copy_task(to, from, size, kind));
}

cudaError_t describe_copy_to_symbol(Task& task, const void* symbol, const void* from, size_t size, size_t offset,
                                    cudaMemcpyKind kind) {
  TRY(resolve_symbol(symbol, offset));
  return describe_flat_copy(task, (void*)symbol, from, size, kind);
}

cudaError_t describe_copy_from_symbol(Task& task, void* to, const void* symbol, size_t size, size_t offset,
                                      cudaMemcpyKind kind) {
  TRY(resolve_symbol(symbol, offset));
  return describe_flat_copy(task, to, symbol, size, kind);
}

cudaError_t describe_fill(Task& task, const cudaMemsetParams* fill) {
  if (!fill) return fail(cudaErrorInvalidValue);
  if (fill->elementSize != 1 && fill->elementSize != 2 && fill->elementSize != 4) {
    return refuse(cudaErrorInvalidValue, "a memset node's elementSize must be 1, 2 or 4",
                  "for wider elements, give 4 and multiply the width");
  }
  return give(&task, fill_task(*fill));
}

cudaError_t describe_host(Task& task, const cudaHostNodeParams* host) {
  return host && host->fn ? give(&task, host_task(*host)) : fail(cudaErrorInvalidValue);
}

cudaError_t describe_child(Task& task, cudaGraph_t child) {
  TRY(check_graph(child));
  return give(&task, child_task(*child));
}

cudaError_t describe_record(Task& task, cudaEvent_t event) {
  TRY(check_event(event));
  return give(&task, event_task(cudaGraphNodeTypeEventRecord, event));
}

cudaError_t describe_wait(Task& task, cudaEvent_t event) {
  TRY(check_event(event));
  return give(&task, event_task(cudaGraphNodeTypeWaitEvent, event));
}

cudaError_t describe_allocation(Task& task, cudaMemAllocNodeParams* memory) {
  if (!memory) return fail(cudaErrorInvalidValue);
  TRY(reserve_for_graph(*memory));
  task.type = cudaGraphNodeTypeMemAlloc;
  task.memory = *memory;
  return cudaSuccess;
}

cudaError_t describe_conditional(Task& task, const cudaConditionalNodeParams& conditional) {
  task.type = cudaGraphNodeTypeConditional;
  task.condition = conditional.handle;
  task.is_loop = conditional.type == cudaGraphCondTypeWhile;
  task.is_switch = conditional.type == cudaGraphCondTypeSwitch;
  if (!conditional.handle || !conditional.size || (!task.is_switch && conditional.size > (task.is_loop ? 1 : 2))) {
    return refuse(cudaErrorInvalidValue, "this conditional node has no handle, or a size that its type forbids",
                  "a while node has one body, and an if node one or two");
  }
  for (unsigned i = 0; i < conditional.size; i++) task.bodies.push_back(std::make_shared<CUgraph_st>());
  return cudaSuccess;
}

cudaError_t describe_free(Task& task, void* pointer) { return give(&task, free_task(pointer)); }
cudaError_t describe_empty(Task&) { return cudaSuccess; }

cudaError_t describe_any(Task& task, cudaGraphNodeParams* any) {
  if (!any) return fail(cudaErrorInvalidValue);
  const auto& fill = any->memset;
  const auto& kernel = any->kernel;
  switch (any->type) {
    case cudaGraphNodeTypeKernel: {
      const cudaKernelNodeParams plain = {kernel.func,           kernel.gridDim,      kernel.blockDim,
                                          kernel.sharedMemBytes, kernel.kernelParams, kernel.extra};
      return describe_kernel(task, &plain);
    }
    case cudaGraphNodeTypeMemset: {
      const cudaMemsetParams plain = {fill.dst, fill.pitch, fill.value, fill.elementSize, fill.width, fill.height};
      return describe_fill(task, &plain);
    }
    case cudaGraphNodeTypeHost: {
      const cudaHostNodeParams plain = {any->host.fn, any->host.userData};
      return describe_host(task, &plain);
    }
    case cudaGraphNodeTypeMemAlloc: {
      cudaMemAllocNodeParams plain = {any->alloc.poolProps, nullptr, 0, any->alloc.bytesize};
      TRY(describe_allocation(task, &plain));
      return give(&any->alloc.dptr, plain.dptr);
    }
    case cudaGraphNodeTypeMemcpy:
      return describe_copy(task, &any->memcpy.copyParams);
    case cudaGraphNodeTypeGraph:
      return describe_child(task, any->graph.graph);
    case cudaGraphNodeTypeEventRecord:
      return describe_record(task, any->eventRecord.event);
    case cudaGraphNodeTypeWaitEvent:
      return describe_wait(task, any->eventWait.event);
    case cudaGraphNodeTypeMemFree:
      return describe_free(task, any->free.dptr);
    case cudaGraphNodeTypeEmpty:
      return describe_empty(task);
    case cudaGraphNodeTypeConditional:
      return describe_conditional(task, any->conditional);
    default:
      return lacks("a graph's node of type " + std::to_string(any->type));
  }
}

template <typename Describe, typename... Parameters>
cudaError_t add_node(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after, size_t count,
                     Describe describe, Parameters... parameters) {
  TRY(check_nodes_of(graph, after, count));
  Task task(cudaGraphNodeTypeEmpty);
  TRY(describe(task, parameters...));
  return give(node, graph->add(task, Nodes(after, after + count)));
}

cudaError_t check_node(cudaGraphNode_t node, cudaGraphNodeType type) {
  TRY(check_node(node));
  return node->task.type == type ? cudaSuccess : fail(cudaErrorInvalidValue);
}

template <typename Describe, typename... Parameters>
cudaError_t set_node(cudaGraphNode_t node, Describe describe, Parameters... parameters) {
  Task task(cudaGraphNodeTypeEmpty);
  TRY(describe(task, parameters...));
  TRY(check_node(node, task.type));
  task.is_cooperative = node->task.is_cooperative;
  return give(&node->task, task);
}

// The program names an executable's node by the one that it was instantiated from.
cudaError_t find_in(cudaGraphExec_t exec, cudaGraphNode_t& node) {
  TRY(check_exec(exec));
  if (exec->graph->clones.count(node)) return give(&node, exec->graph->clones[node]);
  return refuse(cudaErrorInvalidValue, "this node is not in the graph that the executable was instantiated from",
                "pass a node of that graph, and keep the graph until then");
}

}  // namespace standin

#define UNPACK(...) __VA_ARGS__
#define ADD_NODE(name, describe, parameters, ...)                                                                     \
  API name(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after, size_t count, UNPACK parameters) { \
    return add_node(node, graph, after, count, describe, __VA_ARGS__);                                                \
  }
#define SET_NODE(name, name_in_executable, describe, parameters, ...)                                 \
  API name(cudaGraphNode_t node, UNPACK parameters) { return set_node(node, describe, __VA_ARGS__); } \
  API name_in_executable(cudaGraphExec_t exec, cudaGraphNode_t node, UNPACK parameters) {             \
    TRY(find_in(exec, node));                                                                         \
    return set_node(node, describe, __VA_ARGS__);                                                     \
  }
#define NODE_CALLS(add, set, set_in_executable, ...) \
  ADD_NODE(add, __VA_ARGS__)                         \
  SET_NODE(set, set_in_executable, __VA_ARGS__)
#define GET_NODE(name, type, Result, member)       \
  API name(cudaGraphNode_t node, Result* result) { \
    TRY(check_node(node, type));                   \
    return give(result, node->task.member);        \
  }

NODE_CALLS(cudaGraphAddKernelNode, cudaGraphKernelNodeSetParams, cudaGraphExecKernelNodeSetParams, describe_kernel,
           (const cudaKernelNodeParams* kernel), kernel)
NODE_CALLS(cudaGraphAddMemcpyNode, cudaGraphMemcpyNodeSetParams, cudaGraphExecMemcpyNodeSetParams, describe_copy,
           (const cudaMemcpy3DParms* copy), copy)
NODE_CALLS(cudaGraphAddMemcpyNode1D, cudaGraphMemcpyNodeSetParams1D, cudaGraphExecMemcpyNodeSetParams1D,
           describe_flat_copy, (void* to, const void* from, size_t size, cudaMemcpyKind kind), to, from, size, kind)
NODE_CALLS(cudaGraphAddMemcpyNodeToSymbol, cudaGraphMemcpyNodeSetParamsToSymbol,
           cudaGraphExecMemcpyNodeSetParamsToSymbol, describe_copy_to_symbol,
           (const void* to, const void* from, size_t size, size_t offset, cudaMemcpyKind kind), to, from, size, offset,
           kind)
NODE_CALLS(cudaGraphAddMemcpyNodeFromSymbol, cudaGraphMemcpyNodeSetParamsFromSymbol,
           cudaGraphExecMemcpyNodeSetParamsFromSymbol, describe_copy_from_symbol,
           (void* to, const void* from, size_t size, size_t offset, cudaMemcpyKind kind), to, from, size, offset, kind)
NODE_CALLS(cudaGraphAddMemsetNode, cudaGraphMemsetNodeSetParams, cudaGraphExecMemsetNodeSetParams, describe_fill,
           (const cudaMemsetParams* fill), fill)
NODE_CALLS(cudaGraphAddHostNode, cudaGraphHostNodeSetParams, cudaGraphExecHostNodeSetParams, describe_host,
           (const cudaHostNodeParams* host), host)
NODE_CALLS(cudaGraphAddEventRecordNode, cudaGraphEventRecordNodeSetEvent, cudaGraphExecEventRecordNodeSetEvent,
           describe_record, (cudaEvent_t event), event)
NODE_CALLS(cudaGraphAddEventWaitNode, cudaGraphEventWaitNodeSetEvent, cudaGraphExecEventWaitNodeSetEvent, describe_wait,
           (cudaEvent_t event), event)
SET_NODE(cudaGraphNodeSetParams, cudaGraphExecNodeSetParams, describe_any, (cudaGraphNodeParams * any), any)
ADD_NODE(cudaGraphAddChildGraphNode, describe_child, (cudaGraph_t child), child)
ADD_NODE(cudaGraphAddMemAllocNode, describe_allocation, (cudaMemAllocNodeParams * memory), memory)
ADD_NODE(cudaGraphAddMemFreeNode, describe_free, (void* pointer), pointer)

GET_NODE(cudaGraphMemcpyNodeGetParams, cudaGraphNodeTypeMemcpy, cudaMemcpy3DParms, copy)
GET_NODE(cudaGraphMemsetNodeGetParams, cudaGraphNodeTypeMemset, cudaMemsetParams, fill)
GET_NODE(cudaGraphHostNodeGetParams, cudaGraphNodeTypeHost, cudaHostNodeParams, host)
GET_NODE(cudaGraphChildGraphNodeGetGraph, cudaGraphNodeTypeGraph, cudaGraph_t, child.get())
GET_NODE(cudaGraphEventRecordNodeGetEvent, cudaGraphNodeTypeEventRecord, cudaEvent_t, event)
GET_NODE(cudaGraphEventWaitNodeGetEvent, cudaGraphNodeTypeWaitEvent, cudaEvent_t, event)
GET_NODE(cudaGraphMemAllocNodeGetParams, cudaGraphNodeTypeMemAlloc, cudaMemAllocNodeParams, memory)

API cudaGraphAddEmptyNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after, size_t count) {
  return add_node(node, graph, after, count, describe_empty);
}

API cudaGraphAddNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                     SINCE_13(const cudaGraphEdgeData*, ) size_t count, cudaGraphNodeParams* any) {
  TRY(add_node(node, graph, after, count, describe_any, any));
  if (any->type != cudaGraphNodeTypeConditional) return cudaSuccess;
  for (const auto& body : (*node)->task.bodies) (*node)->body_handles.push_back(body.get());
  return give(&any->conditional.phGraph_out, (*node)->body_handles.data());
}

API cudaGraphConditionalHandleCreate(cudaGraphConditionalHandle* handle, cudaGraph_t graph, unsigned value,
                                     unsigned flags) {
  TRY(check_graph(graph));
  TRY(give(handle, ask("condition_create")));
  if (flags & cudaGraphCondAssignDefault) graph->defaults[*handle] = value;
  return cudaSuccess;
}

API cudaGraphExecChildGraphNodeSetParams(cudaGraphExec_t exec, cudaGraphNode_t node, cudaGraph_t child) {
  TRY(find_in(exec, node));
  return set_node(node, describe_child, child);
}

API cudaGraphMemFreeNodeGetParams(cudaGraphNode_t node, void* pointer) {
  TRY(check_node(node, cudaGraphNodeTypeMemFree));
  return give((void**)pointer, node->task.memory.dptr);
}

API cudaGraphKernelNodeGetParams(cudaGraphNode_t node, cudaKernelNodeParams* kernel) {
  TRY(check_node(node, cudaGraphNodeTypeKernel));
  TRY(give(kernel, node->task.kernel));
  const std::vector<Parameter>* parameters;
  TRY(find_parameters(kernel->func, parameters));
  node->argument_pointers.clear();
  for (const Parameter& parameter : *parameters)
    node->argument_pointers.push_back(&node->task.arguments[parameter.offset]);
  return give(&kernel->kernelParams, node->argument_pointers.data());
}

API cudaGraphKernelNodeSetAttribute(cudaGraphNode_t node, cudaKernelNodeAttrID attribute,
                                    const cudaKernelNodeAttrValue* value) {
  TRY(check_node(node, cudaGraphNodeTypeKernel));
  if (!value) return fail(cudaErrorInvalidValue);
  if (attribute == cudaLaunchAttributeClusterDimension) return lacks("a cluster launch");
  if (attribute == cudaLaunchAttributeCooperative) node->task.is_cooperative = value->cooperative;
  return give(&node->attributes[attribute], *value);
}

API cudaGraphKernelNodeGetAttribute(cudaGraphNode_t node, cudaKernelNodeAttrID attribute,
                                    cudaKernelNodeAttrValue* value) {
  TRY(check_node(node, cudaGraphNodeTypeKernel));
  node->attributes[cudaLaunchAttributeCooperative].cooperative = node->task.is_cooperative;
  return give(value, node->attributes[attribute]);
}

API cudaGraphNodeSetEnabled(cudaGraphExec_t exec, cudaGraphNode_t node, unsigned is_enabled) {
  TRY(find_in(exec, node));
  return give(&node->is_enabled, is_enabled);
}

API cudaGraphNodeGetEnabled(cudaGraphExec_t exec, cudaGraphNode_t node, unsigned* is_enabled) {
  TRY(find_in(exec, node));
  return give(is_enabled, node->is_enabled);
}
