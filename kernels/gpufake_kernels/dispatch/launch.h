// The steps of `launch` in gpufake/machine/dispatcher.py, for plain sizes outside a capture.

#pragma once

#include <map>
#include <tuple>

#include "log.h"
#include "sites.h"

namespace {
namespace launches {

using py::Ref;

constexpr int64_t kRead = 1;
// Up to this many operands, comparing all pairs is faster than a map.
constexpr size_t kFewOperands = 16;

struct Operand {
  Ref storage, meta;
  int64_t offset;
};

// As objects of a subclass of `FakeTensor`.
Ref tensors(const std::vector<Operand>& operands, const Ref& cls) {
  Ref all = Ref::own(PyTuple_New(operands.size()));
  PyObject** next = all.items().data();
  for (const auto& [storage, meta, offset] : operands) {
    Ref tensor = cls.instance();
    tensor.set<"_storage">(storage);
    tensor.set<"_layout">(meta);
    tensor.set<"_offset">(Ref::of(offset));
    tensor.set<"_base">(Py_None);
    *next++ = tensor.release();
  }
  return all;
}

class Launch {
 public:
  Launch(Ref context, Ref plan)
      : context_(std::move(context)),
        plan_(std::move(plan)),
        gpu_(context_.get<"gpu">()),
        log_(context_.get<"log">()),
        runtime(context_.get<"runtime">()),
        limits(runtime.get<"limits">()),
        written(plan_.get<"written">()) {}

  // If not, nothing may be done here.
  bool is_plain() {
    if (plan_.get<"is_empty">().truth() || context_.get<"capturing">().truth()) return false;
    for (const Operand& each : given) {
      if (each.storage.get<"device">() != gpu_) return false;
    }
    workspace_ = plan_.get<"workspace">();
    if (!workspace_.truth() || !runtime.get<"models_workspaces">().truth()) {
      workspace_ = Ref();
      return true;
    }
    Ref needs = plan_.get<"workspace_needs">();
    return plan_.get<"workspace_is_exact">().truth() &&
           (needs.is_none() || needs.compare(Py_EQ, gpu_.get<"compute_capability">()));
  }

  // Why its results are unknown, if the value engine has nothing else to do for it; else null.
  Ref inherited_cause(PyObject* compute) {
    Ref cause;
    for (const Operand& each : given) {
      Ref own = each.storage.get<"cause">();
      if (own.is_none() || !each.storage.get<"data">().is_none()) continue;
      if (!each.storage.get<"address">().truth()) continue;
      ++unknowns;
      if (!cause || cause == py::shared<"UNWRITTEN">()) cause = own;
    }
    if (!cause || limits.get<"is_real">().truth()) return {};
    if (compute != Py_None && plan_.get<"gives_truth">().truth()) return {};
    int64_t read = unknowns;
    for (PyObject* item : written.items()) {
      size_t position = Ref(item).integer();
      const auto& [storage, meta, _] = given.at(position);
      Ref nbytes = storage.get<"nbytes">();
      if (storage.get<"cause">().is_none() || !storage.get<"data">().is_none()) return {};
      bool is_read = Ref(plan_.get<"modes">().items()[position]).integer() & kRead;
      if (!nbytes.is_int()) return {};
      if (nbytes.compare(Py_LE, limits.get<"storage_bytes">())) {
        if (!is_read || storage.get<"cause">() == py::shared<"UNWRITTEN">() || !meta.get<"nbytes">().truth() ||
            PyObject_HasAttr(compute, py::attribute<"updates_storages">().name)) {
          return {};
        }
      }
      if (is_read) continue;
      if (is_integral(meta) || nbytes.compare(Py_EQ, meta.get<"nbytes">())) {
        --read;
      } else if (cause == py::shared<"UNWRITTEN">()) {
        cause = py::shared<"TOO_LARGE">();
      }
    }
    return read ? cause : Ref();
  }

  // Whether it reads something that is wholly unknown, so that nothing will be computed or guessed.
  bool reads_unknown() const {
    if (limits.get<"is_real">().truth() || plan_.get<"gives_truth">().truth()) return false;
    Ref modes = plan_.get<"modes">();
    for (size_t n = 0; n < given.size(); ++n) {
      const auto& [storage, meta, _] = given[n];
      if (Ref(modes.items()[n]).integer() & kRead && !storage.get<"cause">().is_none() &&
          storage.get<"data">().is_none() && meta.get<"nbytes">().truth()) {
        return true;
      }
    }
    return false;
  }

  static bool is_integral(const Ref& meta) {
    Py_UCS4 kind = PyUnicode_ReadChar(meta.get<"dtype">().get<"kind">(), 0);
    return kind == 'b' || kind == 'i' || kind == 'u';
  }

  // Allocates the outputs and the temporaries, and logs the launch.
  void enqueue(const Ref& stream) {
    Ref site = sites::walk_stack(), own_stream = context_.get<"stream">();
    Ref allocator = context_.get<"allocator">(), metas = plan_.get<"outputs">();
    if (allocator.is_none()) allocator = gpu_.get<"allocator">();
    for (Ref meta : metas.items()) {
      outputs.push_back({allocator(meta.get<"nbytes">(), own_stream, site, meta), meta, 0});
    }
    std::vector<Ref> temporaries;
    for (const Ref& sizes : {plan_.get<"scratch">(), workspace_}) {
      if (!sizes) continue;
      for (PyObject* nbytes : sizes.items()) {
        temporaries.push_back(allocator(nbytes, own_stream, site, Py_None));
      }
    }
    for (const Ref& storage : temporaries) events::label(storage, py::shared<"WORKSPACE">());

    Ref logged = as_logged(), id = logged.get<"id">(), scope = events::scope(log_);
    if (!log_.get<"tables">().get<"plans">().find(id)) log_.call<"id_of">(logged);
    Ref event = py::shared<"Launch">()(site.get<"id">(), scope, context_.get<"thread">(),
                                       (stream.is_none() ? own_stream : stream).get<"id">(), id, places());
    events::append(log_, event);
    while (!temporaries.empty()) temporaries.pop_back();  // Last first, as Python clears a list.
  }

  void pass_on(const Ref& cause) {
    for (const Operand& each : outputs) each.storage.set<"cause">(cause);
    for (PyObject* position : written.items()) {
      const Ref& storage = given.at(Ref(position).integer()).storage;
      storage.set<"version">(Ref::of(storage.number<"version">() + 1));
      storage.set<"cause">(cause);
    }
  }

  void finish() { events::flush_if_full(log_); }

 private:
  bool may_repeat() const {
    if (given.size() > kFewOperands) return true;
    for (size_t n = 1; n < given.size(); ++n) {
      for (size_t earlier = 0; earlier < n; ++earlier) {
        if (given[n].storage == given[earlier].storage && given[n].offset == given[earlier].offset) return true;
      }
    }
    return false;
  }

  // `_as_logged` of gpufake/machine/dispatcher.py
  Ref as_logged() {
    if (!may_repeat()) return plan_;
    std::map<std::tuple<PyObject*, PyObject*, int64_t>, int64_t> seen;
    Ref firsts = Ref::own(PyTuple_New(given.size()));
    for (size_t n = 0; n < given.size(); ++n) {
      PyObject *storage = given[n].storage, *meta = given[n].meta;
      int64_t first = seen.try_emplace({storage, meta, given[n].offset}, n).first->second;
      firsts.items()[n] = Ref::of(first).release();
    }
    return seen.size() == given.size() ? plan_ : plan_.call<"with_repeats">(firsts);
  }

  Ref places() {
    Ref tuple = Ref::own(PyTuple_New(3 * (given.size() + outputs.size())));
    PyObject** next = tuple.items().data();
    for (const auto* operands : {&given, &outputs}) {
      for (const auto& [storage, _, offset] : *operands) {
        Ref address = storage.get<"address">();
        *next++ = storage.get<"id">().release();
        *next++ = storage.get<"segment">().release();
        *next++ = offset ? Ref::own(PyNumber_Add(address, Ref::of(offset))).release() : address.release();
      }
    }
    return tuple;
  }

  Ref context_, plan_, gpu_, log_, workspace_;

 public:
  const Ref runtime, limits, written;
  std::vector<Operand> given, outputs;
  // How many of the given have unknown values.
  int64_t unknowns = 0;
};

}  // namespace launches
}  // namespace
