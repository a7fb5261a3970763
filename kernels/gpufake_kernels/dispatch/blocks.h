// How PyTorch's allocator splits, merges and counts its blocks, which are defined in
// gpufake/machine/torch_allocator/blocks.py. A pool's free blocks are in order of size and address.

#pragma once

#include "objects.h"

namespace {
namespace blocks {

using py::Ref;

enum State : int64_t { kFree, kAllocated, kPending };

// In the order of `_OF_BLOCKS` in statistics.py. The last two count the free blocks that are part
// of a split segment, of which PyTorch leaves out the expandable ones.
enum Figure : int64_t {
  kAllocations, kAllocatedBytes, kActive, kActiveBytes, kRequestedBytes, kSplits, kSplitBytes,
};

// The array of a `Figures`, for one pool.
class Figures {
 public:
  Figures(PyObject* array, bool is_small) : pool_(1 + is_small) {
    Py_buffer view;
    Ref::check(PyObject_GetBuffer(array, &view, PyBUF_WRITABLE));
    rows_ = static_cast<Row(*)[3]>(view.buf);
    PyBuffer_Release(&view);  // It is never resized.
  }
  Figures(PyObject* array, const Ref& block)
      : Figures(array, block.get<"pool">().get<"is_small">().truth()) {}

  void count(int64_t figure, int64_t amount) {
    for (Row* row : {&rows_[figure][0], &rows_[figure][pool_]}) {
      row->current += amount;
      row->peak = std::max(row->peak, row->current);
      (amount > 0 ? row->allocated : row->freed) += std::abs(amount);
    }
  }

  void count_active(int64_t sign, int64_t size, int64_t requested) {
    count(kActive, sign);
    count(kActiveBytes, sign * size);
    count(kRequestedBytes, sign * requested);
  }

 private:
  struct Row {
    int64_t current, peak, allocated, freed;
  };
  Row (*rows_)[3];
  int pool_;
};

// Of the first free block that is no smaller, and if it is as large, lies no lower.
size_t position_in(const Ref& free, int64_t size, int64_t address) {
  auto all = free.items();
  auto is_before = [&](const Ref& block) {
    int64_t own = block.number<"size">();
    return own != size ? own < size : block.number<"address">() < address;
  };
  return std::partition_point(all.begin(), all.end(), is_before) - all.begin();
}

size_t position_of(const Ref& block, const Ref& free) {
  return position_in(free, block.number<"size">(), block.number<"address">());
}

// Make it one of its pool's free blocks.
void insert(const Ref& block) {
  Ref free = block.get<"pool">().get<"blocks">();
  block.set<"state">(Ref::of(kFree));
  Ref::check(PyList_Insert(free, position_of(block, free), block));
}

void remove(const Ref& block) {
  Ref free = block.get<"pool">().get<"blocks">();
  Ref::check(PySequence_DelItem(free, position_of(block, free)));
}

// Keep the first `size` bytes, and return the rest. Neither is among the free.
Ref cut(const Ref& block, int64_t size) {
  Ref rest = block.clone(), beyond = block.get<"next">();
  rest.set<"address">(Ref::of(block.number<"address">() + size));
  rest.set<"size">(Ref::of(block.number<"size">() - size));
  rest.set<"previous">(block);
  if (!beyond.is_none()) beyond.set<"previous">(rest);
  block.set<"size">(Ref::of(size));
  block.set<"next">(rest);
  return rest;
}

void absorb_next(const Ref& block) {
  Ref after = block.get<"next">(), beyond = after.get<"next">();
  block.set<"size">(Ref::of(block.number<"size">() + after.number<"size">()));
  block.set<"next">(beyond);
  if (!beyond.is_none()) beyond.set<"previous">(block);
}

bool is_free(const Ref& block) { return !block.is_none() && block.number<"state">() == kFree; }

bool is_alone(const Ref& block) {
  return block.get<"previous">().is_none() && block.get<"next">().is_none();
}

// Make it free, and return what it has become part of.
Ref merge(Ref block) {
  if (Ref after = block.get<"next">(); is_free(after)) {
    remove(after);
    absorb_next(block);
  }
  if (Ref before = block.get<"previous">(); is_free(before)) {
    remove(before);
    absorb_next(before);
    block = before;
  }
  insert(block);
  return block;
}

// Allocate the first `size` bytes of a block that has left the free ones.
void claim(PyObject* array, const Ref& block, int64_t size, const Ref& requested) {
  int64_t found = block.number<"size">(), was_split = !is_alone(block);
  block.set<"state">(Ref::of(kAllocated));
  block.set<"requested">(requested);
  if (size < found) insert(cut(block, size));
  Figures figures(array, block);
  figures.count(kAllocations, 1);
  figures.count(kAllocatedBytes, size);
  figures.count_active(1, size, requested.integer());
  if (block.get<"base">().is_none()) {
    figures.count(kSplits, (size < found) - was_split);
    figures.count(kSplitBytes, found - size - was_split * found);
  }
}

// Make a block free that nothing uses any more.
void cache(PyObject* array, const Ref& block) {
  Figures figures(array, block);
  int64_t size = block.number<"size">();
  figures.count_active(-1, size, block.number<"requested">());
  int64_t neighbours = is_free(block.get<"next">()) + is_free(block.get<"previous">());
  Ref merged = merge(block);
  if (!merged.get<"base">().is_none()) return;
  bool is_whole = is_alone(merged);
  figures.count(kSplits, 1 - neighbours - is_whole);
  figures.count(kSplitBytes, size - is_whole * merged.number<"size">());
  if (is_whole) merged.set<"cached_at">(merged.get<"pool">().get<"group">().get<"searches">());
}

// The program has freed it. Returns false if it has to wait for other streams before `cache`.
bool take_back(PyObject* array, const Ref& block) {
  Figures figures(array, block);
  figures.count(kAllocations, -1);
  figures.count(kAllocatedBytes, -block.number<"size">());
  bool is_unused = block.get<"users">().is_none();
  is_unused ? cache(array, block) : block.set<"state">(Ref::of(kPending));
  return is_unused;
}

}  // namespace blocks
}  // namespace
