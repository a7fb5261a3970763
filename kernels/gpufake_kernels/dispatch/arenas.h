// `_Arena` of gpufake/machine/cupy_pool.py. Its blocks are linked as PyTorch's are.

#pragma once

#include "blocks.h"

namespace {
namespace arenas {

using py::Ref;

bool is_free(const Ref& block) { return !block.is_none() && block.get<"is_free">().truth(); }

size_t first_larger(const Ref& sizes, int64_t size) {
  auto all = sizes.items();
  return std::ranges::partition_point(all, [&](Ref each) { return each.integer() <= size; }) - all.begin();
}

void put(Ref block) {
  Ref arena = block.get<"arena">(), bins = arena.get<"by_size">();
  if (Ref after = block.get<"next">(); is_free(after)) {
    Ref::check(PyDict_DelItem(bins.find(after.get<"size">()), after));
    blocks::absorb_next(block);
  }
  if (Ref before = block.get<"previous">(); is_free(before)) {
    Ref::check(PyDict_DelItem(bins.find(before.get<"size">()), before));
    blocks::absorb_next(block = before);
  }
  block.set<"is_free">(Py_True);
  Ref size = block.get<"size">(), bin = bins.find(size);
  if (!bin) {
    Ref sizes = arena.get<"_sizes">();
    Ref::check(PyDict_SetItem(bins, size, bin = Ref::own(PyDict_New())));
    Ref::check(PyList_Insert(sizes, first_larger(sizes, size.integer()), size));
  }
  Ref::check(PyDict_SetItem(bin, block, Py_None));
}

// The block that was freed last among those of the least size that will do; null if none will.
Ref take(const Ref& arena, int64_t size) {
  Ref sizes = arena.get<"_sizes">(), bins = arena.get<"by_size">(), bin;
  size_t position = first_larger(sizes, size - 1);
  // The first few empty bins are left, since they usually fill again.
  for (size_t kept = position + 4;;) {
    if (position == sizes.items().size()) return {};
    Ref key = sizes.items()[position];
    if (PyDict_GET_SIZE(+(bin = bins.find(key)))) break;
    if (position < kept) {
      ++position;
    } else {
      Ref::check(PyDict_DelItem(bins, key));
      Ref::check(PySequence_DelItem(sizes, position));
    }
  }
  Ref block = bin.call<"popitem">().items()[0];
  block.set<"is_free">(Py_False);
  if (block.number<"size">() > size) put(blocks::cut(block, size));
  return block;
}

// What `CupyPool.allocate` does with its lock held, unless the pool has to grow.
Ref take_from_pool(const Ref& pool, const Ref& arena, int64_t size) {
  Ref returned = pool.get<"returned">();
  // A whole segment of this size, freed last, would be put back and taken at once.
  if (Ref last = returned.truth() ? returned.items().back() : nullptr) {
    if (last.get<"arena">() == arena && last.number<"size">() == size && blocks::is_alone(last)) {
      Ref::check(PySequence_DelItem(returned, returned.items().size() - 1));
      return last;
    }
  }
  py::Holding held(pool.get<"_lock">());
  int64_t used = pool.number<"_used_bytes">();
  std::vector<Ref> freed(returned.items().begin(), returned.items().end());
  Ref::check(PyList_SetSlice(returned, 0, freed.size(), nullptr));
  for (const Ref& block : freed) {
    used -= block.number<"size">();
    put(block);
  }
  Ref block = take(arena, size);
  pool.set<"_used_bytes">(Ref::of(block ? used + size : used));
  return block;
}

}  // namespace arenas
}  // namespace
