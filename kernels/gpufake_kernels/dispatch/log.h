// Writes events as `Log` and `Gpu` do. Their fields are in gpufake/machine/events.py.

#pragma once

#include "objects.h"

namespace {
namespace events {

using py::Ref;

constexpr int kStepShift = 32;

void append(const Ref& log, const Ref& event) {
  Ref::check(PyList_Append(log.get<"events">(), event));
  Ref watchers = log.get<"watchers">();
  for (size_t n = 0; n < watchers.items().size(); ++n) Ref(watchers.items()[n])(event);
}

void flush_if_full(const Ref& log) {
  if (int64_t(log.get<"events">().items().size()) >= log.number<"chunk_size">()) log.call<"flush">();
}

Ref scope(const Ref& log) {
  auto finders = py::shared<"scope_finders">().items();
  int64_t rest = finders.empty() ? 0 : Ref(finders[0])().integer();
  return Ref::of(log.number<"step">() << kStepShift | rest);
}

// `Gpu.request` and `Gpu.place`, for a call of an `Allocator` method that has found its block.
void place(const Ref& storage, const Ref& block, py::Arguments call) {
  Ref allocator = call[0], requested = call[1], stream = call[2], site = call[3], meta = call[4];
  Ref gpu = allocator.get<"gpu">(), log = gpu.get<"log">(), address = block.get<"address">();
  Ref id = Ref::own(PyIter_Next(py::shared<"storage_ids">()));
  Ref shape = meta.is_none() ? meta : meta.get<"shape">();
  Ref dtype = meta.is_none() ? meta : meta.get<"dtype">().get<"name">();
  storage.set<"block">(block);
  storage.set<"id">(id);
  storage.set<"device">(gpu);
  storage.set<"nbytes">(requested);
  storage.set<"address">(address);
  storage.set<"segment">(block.get<"segment">());
  Ref event = py::shared<"Allocate">()(
      site.get<"id">(), scope(log), allocator.get<"id">(), stream.get<"id">(), requested, shape,
      dtype, Py_False, id, gpu.get<"index">(), address, block.get<"size">(), Py_None);
  storage.set<"allocation">(event);
  append(log, event);
}

// `Gpu.log_free`, and then the block goes on its allocator's list.
void give_back(const Ref& storage, const Ref& returned) {
  struct Returning {  // Even if Ctrl-C lands in a watcher.
    Ref list, block;
    ~Returning() { PyList_Append(list, block); }
  } returning{returned, storage.get<"block">()};
  if (Ref made = storage.get<"allocation">(); !made.is_none()) {
    Ref event = py::shared<"Free">()(made.get<"site">(), made.get<"storage">(), made.get<"device">(),
                                     made.get<"nbytes">(), Py_None, storage.get<"role">());
    append(storage.get<"device">().get<"log">(), event);
  }
}

// `label` of gpufake/machine/gpu.py.
void label(const Ref& storage, const Ref& role) {
  Ref made = storage.get<"allocation">();
  if (made.is_none() || !storage.get<"role">().is_none()) return;
  storage.set<"role">(role);
  Ref event = py::shared<"Label">()(made.get<"storage">(), made.get<"device">(), made.get<"nbytes">(), role);
  append(storage.get<"device">().get<"log">(), event);
}

}  // namespace events
}  // namespace
