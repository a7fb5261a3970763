// The phase and the module that the current operator belongs to, as gpufake/machine/scopes.py
// numbers them. They are read off the stack, since hooks would change what Dynamo compiles.

#pragma once

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/function.h>

#include <deque>
#include <optional>

#include "../dispatch/frames.h"

namespace {
namespace scopes {

using py::Ref;

enum Phase : int64_t { kForward, kBackward, kOptimizer };
constexpr int kModuleShift = 2;
constexpr size_t kMaxChanges = 1 << 20;

// A thread's autograd nodes from this sequence number on were made in this module.
struct Change {
  uint64_t first;
  int64_t module;
};
// By thread. The GIL guards it.
auto& changes = *new std::unordered_map<uint64_t, std::deque<Change>>;
thread_local uint64_t nodes_noted = 0;
thread_local int64_t latest_backward_module = 0;

// `modules` are those being called, innermost first.
int64_t id_of_innermost(const std::vector<Ref>& modules) {
  auto id_of = [](const Ref& module) {
    return py::shared<"module_ids">().find(Ref::own(PyLong_FromVoidPtr(module)));
  };
  if (Ref id = id_of(modules.front()); id && id_of(modules.back())) return id.integer();
  Ref list = Ref::own(PyList_New(0));
  for (const Ref& module : modules) Ref::check(PyList_Append(list, module));
  return py::shared<"name_modules">()(list).integer();
}

// Autograd makes an operator's node just before its kernel runs, so new nodes are this module's.
void note_nodes(int64_t module) {
  uint64_t first = std::exchange(nodes_noted, at::sequence_number::peek());
  if (first == nodes_noted) return;
  auto& own = changes[at::RecordFunction::currentThreadId()];
  if (own.empty() || own.back().module != module) own.push_back({first, module});
  if (own.size() > kMaxChanges) own.pop_front();
}

template <typename Node>
int64_t module_that_made(const Node& node) {
  // A node that accumulates a gradient has no number, and goes with the node that gave it that.
  if (node.sequence_nr() == UINT64_MAX) return latest_backward_module;
  const auto& own = changes[node.thread_id()];
  auto after = std::ranges::upper_bound(own, node.sequence_nr(), {}, &Change::first);
  return latest_backward_module = after == own.begin() ? 0 : std::prev(after)->module;
}

int64_t current() {
  std::vector<Ref> modules;
  Phase phase = kForward;
  std::optional<py::Frame> outermost;
  for (py::Frame frame; frame; frame.leave()) {
    PyObject* code = frame.code();
    if (code == py::shared<"module_call">()) {
      modules.push_back(frame.self());
      outermost = frame;
    }
    if (code == py::shared<"optimizer_step">() && modules.empty()) phase = kOptimizer;
  }
  int64_t module = modules.empty() ? 0 : id_of_innermost(modules);
  if (auto node = torch::autograd::get_current_node()) {
    // A checkpointed module that runs again is on the stack.
    module = module ? module : module_that_made(*node);
    phase = phase == kOptimizer ? phase : kBackward;
  } else if (outermost && outermost->traces_lines()) {
    // Frames are reused, and holding one would keep its tensors alive, so the frame is flagged.
    py::shared<"begin_pass">()(outermost->object());
  }
  note_nodes(module);
  return module << kModuleShift | phase;
}

bool has_unnoted_nodes() { return nodes_noted != at::sequence_number::peek(); }

}  // namespace scopes
}  // namespace
