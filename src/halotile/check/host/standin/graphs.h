// Graphs as a whole: their edges, clones, executables and launches.
//
// A launch puts each chain of nodes on a stream of its own, a lane, and joins the lanes with events. So nodes that
// no path orders race, just as streams do.
#pragma once
#include "launch.h"

namespace standin {

std::unique_ptr<CUgraph_st> clone_of(const CUgraph_st& graph);

Task clone_of(const Task& task) {
  Task clone = task;
  if (task.child) clone.child = clone_of(*task.child);
  for (auto& body : clone.bodies) body = clone_of(*body);
  return clone;
}

std::unique_ptr<CUgraph_st> clone_of(const CUgraph_st& graph) {
  auto clone = std::make_unique<CUgraph_st>();
  clone->defaults = graph.defaults;
  for (const auto& node : graph.nodes) clone->clones[node.get()] = clone->add(clone_of(node->task), node->dependencies);
  for (const auto& node : clone->nodes) {
    for (cudaGraphNode_t& dependency : node->dependencies) dependency = clone->clones[dependency];
  }
  return clone;
}

Nodes nodes_of(const CUgraph_st& graph) {
  Nodes nodes;
  for (const auto& node : graph.nodes) nodes.push_back(node.get());
  return nodes;
}

std::map<cudaGraphNode_t, size_t> positions_in(const CUgraph_st& graph) {
  std::map<cudaGraphNode_t, size_t> positions;
  for (const auto& node : graph.nodes) positions.emplace(node.get(), positions.size());
  return positions;
}

// Each node after its dependencies, and otherwise as they were made. Nodes on a cycle are left out.
Nodes running_order(const CUgraph_st& graph) {
  const auto positions = positions_in(graph);
  std::vector<size_t> unmet(graph.nodes.size());
  std::vector<std::vector<size_t>> dependents(graph.nodes.size());
  std::set<size_t> ready;
  for (const auto& [node, position] : positions) {
    unmet[position] = node->dependencies.size();
    if (!unmet[position]) ready.insert(position);
    for (cudaGraphNode_t dependency : node->dependencies) dependents[positions.at(dependency)].push_back(position);
  }
  Nodes order;
  while (!ready.empty()) {
    const size_t next = ready.extract(ready.begin()).value();
    order.push_back(graph.nodes[next].get());
    for (size_t dependent : dependents[next]) {
      if (!--unmet[dependent]) ready.insert(dependent);
    }
  }
  return order;
}

cudaError_t plan(CUgraph_st& graph) {
  if (graph.order.size() == graph.nodes.size()) return cudaSuccess;
  const Nodes order = running_order(graph);
  if (order.size() < graph.nodes.size()) {
    return refuse(cudaErrorInvalidValue, "the graph's dependencies form a cycle", "remove one of its edges");
  }
  std::set<cudaGraphNode_t> lane_ends;
  for (cudaGraphNode_t node : order) {
    for (cudaGraphNode_t dependency : node->dependencies) {
      if (!node->lane && lane_ends.erase(dependency)) {
        node->lane = dependency->lane;
      } else {
        dependency->is_awaited = true;
      }
    }
    if (!node->lane) node->lane = graph.lanes.emplace_back(new_stream(StreamKind::GRAPH_LANE));
    lane_ends.insert(node);
  }
  graph.order = order;
  return cudaSuccess;
}

// The checker takes any address for an event. A node's marks its end, and a graph's the end of its last launch.
cudaError_t perform_graph(CUgraph_st& graph, cudaStream_t stream) {
  TRY(plan(graph));
  for (const auto& [condition, value] : graph.defaults) ask("condition_set", condition, value);
  TRY(ask("stream_wait", stream, &graph).error);
  ask("event_record", &graph, stream);
  cudaError_t error = cudaSuccess;
  for (cudaGraphNode_t node : graph.order) {
    if (node->dependencies.empty()) ask("stream_wait", node->lane, &graph);
    for (cudaGraphNode_t dependency : node->dependencies) {
      if (dependency->lane != node->lane) ask("stream_wait", node->lane, dependency);
    }
    if (node->is_enabled && !error) error = perform(node->task, node->lane, Manner::IN_GRAPH);
    if (node->is_awaited) ask("event_record", node, node->lane);
  }
  for (cudaStream_t lane : graph.lanes) ask("stream_follow", stream, lane);
  ask("event_record", &graph, stream);
  return error;
}

cudaError_t perform_conditional(const Task& task, cudaStream_t stream) {
  while (true) {
    const Reply condition = ask("condition_get", task.condition);
    TRY(condition.error);
    const size_t chosen = task.is_switch ? condition.first : !condition.first;  // The second body is the "else".
    if (chosen >= task.bodies.size()) return cudaSuccess;
    TRY(perform_graph(*task.bodies[chosen], stream));
    if (!task.is_loop) return cudaSuccess;
  }
}

cudaError_t perform(const Task& task, cudaStream_t stream, Manner manner) {
  const Override<const Caller*> line(Caller::original, &task.caller);
  switch (task.type) {
    case cudaGraphNodeTypeKernel:
      return perform_launch(task, stream);
    case cudaGraphNodeTypeMemcpy:
      return perform_copy(task.copy, stream, manner);
    case cudaGraphNodeTypeMemset:
      return perform_fill(task.fill, stream, manner);
    case cudaGraphNodeTypeHost:
      return perform_host_function(task.host, stream);
    case cudaGraphNodeTypeGraph:
      return perform_graph(*task.child, stream);
    case cudaGraphNodeTypeConditional:
      return perform_conditional(task, stream);
    case cudaGraphNodeTypeEventRecord:
      return perform_record(task.event, stream);
    case cudaGraphNodeTypeWaitEvent:
      return ask("stream_wait", stream, task.event).error;
    case cudaGraphNodeTypeMemAlloc:
      return ask("allocate_in_graph", task.memory.dptr, task.frees_first, stream).error;
    case cudaGraphNodeTypeMemFree:
      return ask("free_in_stream", task.memory.dptr, stream).error;
    default:
      return cudaSuccess;
  }
}

Task child_task(const CUgraph_st& graph) {
  Task task(cudaGraphNodeTypeGraph);
  task.child = clone_of(graph);
  return task;
}

// An update may change what nodes do, but not their types or edges.
cudaGraphExecUpdateResultInfo compare_for_update(const CUgraph_st& old, const CUgraph_st& fresh) {
  if (old.nodes.size() != fresh.nodes.size()) return {cudaGraphExecUpdateErrorTopologyChanged};
  const auto old_positions = positions_in(old), fresh_positions = positions_in(fresh);
  for (size_t i = 0; i < old.nodes.size(); i++) {
    CUgraphNode_st &before = *old.nodes[i], &after = *fresh.nodes[i];
    std::set<size_t> edges_before, edges_after;
    for (cudaGraphNode_t node : before.dependencies) edges_before.insert(old_positions.at(node));
    for (cudaGraphNode_t node : after.dependencies) edges_after.insert(fresh_positions.at(node));
    if (edges_before != edges_after) return {cudaGraphExecUpdateErrorTopologyChanged, &after};
    if (before.task.type != after.task.type) return {cudaGraphExecUpdateErrorNodeTypeChanged, &after};
    if (before.task.child) {
      const auto inside = compare_for_update(*before.task.child, *after.task.child);
      if (inside.result != cudaGraphExecUpdateSuccess) return inside;
    }
  }
  return {cudaGraphExecUpdateSuccess};
}

void apply_flags(CUgraphExec_st& exec) {
  for (const auto& node : exec.graph->nodes)
    node->task.frees_first = exec.flags & cudaGraphInstantiateFlagAutoFreeOnLaunch;
}

cudaError_t check_nodes_of(cudaGraph_t graph, const cudaGraphNode_t* nodes, size_t count) {
  TRY(check_graph(graph));
  if (count && !nodes) return fail(cudaErrorInvalidValue);
  for (size_t i = 0; i < count; i++) {
    TRY(check_node(nodes[i]));
    if (nodes[i]->graph != graph) {
      return refuse(cudaErrorInvalidValue, "a node here belongs to another graph",
                    "in a clone, use cudaGraphNodeFindInClone");
    }
  }
  return cudaSuccess;
}

bool remove_from(Nodes& nodes, cudaGraphNode_t node) {
  const auto found = std::find(nodes.begin(), nodes.end(), node);
  if (found == nodes.end()) return false;
  nodes.erase(found);
  return true;
}

}  // namespace standin

API cudaGraphCreate(cudaGraph_t* graph, unsigned) { return give(graph, new CUgraph_st()); }

API cudaGraphDestroy(cudaGraph_t graph) {
  if (!graph) return fail(cudaErrorInvalidValue);
  TRY(check_graph(graph));
  delete graph;
  return cudaSuccess;
}

API cudaGraphClone(cudaGraph_t* clone, cudaGraph_t graph) {
  TRY(check_graph(graph));
  return give(clone, clone_of(*graph).release());
}

API cudaGraphNodeFindInClone(cudaGraphNode_t* found, cudaGraphNode_t original, cudaGraph_t clone) {
  TRY(check_graph(clone));
  return clone->clones.count(original) ? give(found, clone->clones[original]) : fail(cudaErrorInvalidValue);
}

API cudaGraphInstantiate(cudaGraphExec_t* exec, cudaGraph_t graph, unsigned long long flags) {
  TRY(check_graph(graph));
  auto made = std::make_unique<CUgraphExec_st>();
  made->graph = clone_of(*graph);
  made->flags = flags;
  apply_flags(*made);
  TRY(plan(*made->graph));
  return give(exec, made.release());
}
API cudaGraphInstantiateWithFlags(cudaGraphExec_t* exec, cudaGraph_t graph, unsigned long long flags) {
  return cudaGraphInstantiate(exec, graph, flags);
}
API cudaGraphInstantiateWithParams(cudaGraphExec_t* exec, cudaGraph_t graph, cudaGraphInstantiateParams* options) {
  if (!options) return fail(cudaErrorInvalidValue);
  const cudaError_t error = cudaGraphInstantiate(exec, graph, options->flags);
  options->errNode_out = nullptr;
  options->result_out = error ? cudaGraphInstantiateError : cudaGraphInstantiateSuccess;
  return error;
}

API cudaGraphExecGetFlags(cudaGraphExec_t exec, unsigned long long* flags) {
  TRY(check_exec(exec));
  return give(flags, exec->flags);
}

API cudaGraphExecDestroy(cudaGraphExec_t exec) {
  if (!exec) return fail(cudaErrorInvalidValue);
  TRY(check_exec(exec));
  ask("event_forget", exec->graph.get());
  delete exec;
  return cudaSuccess;
}

API cudaGraphExecUpdate(cudaGraphExec_t exec, cudaGraph_t graph, cudaGraphExecUpdateResultInfo* outcome) {
  TRY(check_exec(exec));
  TRY(check_graph(graph));
  TRY(give(outcome, compare_for_update(*exec->graph, *graph)));
  if (outcome->result != cudaGraphExecUpdateSuccess) {
    return last_error = cudaErrorGraphExecUpdateFailure;  // Programs rightly look at the outcome instead.
  }
  for (size_t i = 0; i < graph->nodes.size(); i++) exec->graph->nodes[i]->task = clone_of(graph->nodes[i]->task);
  exec->graph->defaults = graph->defaults;
  apply_flags(*exec);
  return cudaSuccess;
}

API cudaGraphUpload(cudaGraphExec_t exec, cudaStream_t stream) {
  TRY(check_exec(exec));
  return check_stream(stream);
}

API cudaGraphLaunch(cudaGraphExec_t exec, cudaStream_t stream) {
  TRY(check_exec(exec));
  TRY(check_usable(stream));
  return is_capturing(stream) ? submit(child_task(*exec->graph), stream) : perform_graph(*exec->graph, stream);
}
