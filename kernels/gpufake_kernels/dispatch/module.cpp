// Shortcuts for the Python functions that every operation passes through.
//
// Each has the name and the arguments of its function. It does what that would do for the usual
// kind of call. For any other kind it changes nothing and returns null, and the function is called.

#include <cstring>

#include "analyses.h"
#include "arenas.h"
#include "launch.h"

namespace {

using py::Arguments;
using py::Ref;

constexpr int64_t kRounding = 512;

// 0 unless it is a plain number of bytes that a GPU might have.
int64_t rounded_size(const Ref& nbytes) {
  int overflow = 0;
  int64_t size = nbytes.is_int() ? PyLong_AsLongLongAndOverflow(nbytes, &overflow) : 0;
  return size > 0 && size < int64_t(1) << 50 ? (size + kRounding - 1) & -kRounding : 0;
}

Ref launch(Arguments call) {
  auto argument = [&](size_t n) { return Ref(n < call.size() ? call[n] : Py_None); };
  Ref plan = argument(0), given = argument(1), compute = argument(3), context = argument(6);
  if (call.size() > 7 || !given.is_sequence()) return {};
  if (context.is_none()) context = py::shared<"ACTIVE">().get<"local">().get<"context">();
  launches::Launch work(context, plan);
  work.given.reserve(given.items().size());
  for (Ref tensor : given.items()) {
    Ref meta = tensor.get<"_layout">(), offset = tensor.get<"_offset">();
    int overflow = !offset.is_int() || meta.get<"symbolic">().truth();
    int64_t bytes = overflow ? 0 : PyLong_AsLongLongAndOverflow(offset, &overflow);
    if (overflow) return {};
    work.given.push_back({tensor.get<"_storage">(), meta, bytes});
  }
  if (!work.is_plain()) return {};

  work.enqueue(argument(5));
  Ref cls = call.size() > 2 ? Ref(call[2]) : py::shared<"FakeTensor">();
  Ref outputs = launches::tensors(work.outputs, cls);
  Ref params = call.size() > 4 ? Ref(call[4]) : Ref::own(PyTuple_New(0));
  auto is_postponed = [&] {
    return !work.unknowns && !work.given.empty() && work.outputs.size() == 1 &&
           !work.written.truth() &&
           plan.get<"largest_bytes">().compare(Py_GT, work.limits.get<"storage_bytes">()) &&
           py::shared<"postpone">()(plan, given, work.outputs[0].storage, compute, params).truth();
  };
  if (Ref cause = work.inherited_cause(compute)) {
    work.pass_on(cause);
  } else if (!is_postponed()) {
    py::shared<"update_values">()(plan, given, outputs, compute, params, work.runtime);
  }
  work.finish();
  if (work.outputs.empty()) return Py_None;
  return work.outputs.size() == 1 ? Ref(outputs.items()[0]) : outputs;
}

Ref postpone(Arguments call) {
  Ref plan = call[0], given = call[1], output = call[2], compute = call[3];
  if (!PyObject_HasAttr(compute, py::attribute<"has_plain_params">().name)) return {};
  const Ref& postponed = py::shared<"Postponed">();
  Ref inputs = Ref::own(PyList_New(0));
  int64_t depth = 0;
  bool is_constant = true;
  for (Ref tensor : given.items()) {
    Ref storage = tensor.get<"_storage">(), earlier = storage.get<"deferred">();
    if (!storage.get<"data">().is_none() || !storage.get<"assumption">().is_none()) return Py_False;
    if (earlier.is_instance_of(postponed)) {
      if (earlier.get<"result">().is_none()) depth = std::max(depth, earlier.number<"depth">());
      is_constant &= earlier.get<"is_constant">().truth();
    } else {
      is_constant &= earlier.is_none();
    }
    Ref parts[] = {tensor.get<"_layout">(), tensor.get<"_offset">(), storage.get<"nbytes">(),
                   storage.get<"constant">(), earlier};
    Ref input = Ref::own(PyTuple_New(std::size(parts)));
    std::ranges::transform(parts, input.items().begin(), &Ref::release);
    Ref::check(PyList_Append(inputs, input));
  }
  if (!is_constant || depth >= py::shared<"MAX_DEPTH">().integer()) return {};
  Ref later = postponed.instance();
  later.set<"plan">(plan);
  later.set<"compute">(compute);
  later.set<"params">(call[4]);
  later.set<"inputs">(inputs);
  later.set<"is_constant">(Py_True);
  later.set<"depth">(Ref::of(depth + 1));
  later.set<"result">(Py_None);
  output.set<"deferred">(later);
  output.set<"cause">(Py_None);
  return Py_True;
}

Ref allocate_for_cupy(Arguments call) {
  int64_t size = call.size() == 5 ? rounded_size(call[1]) : 0;
  if (!size || py::shared<"hooks_entered">().truth()) return {};
  Ref pool = call[0], arena = pool.get<"_arenas">().find(call[2]);
  Ref block = arena ? arenas::take_from_pool(pool, arena, size) : Ref();
  if (!block) return {};
  Ref storage = py::default_instance<"PooledStorage">();
  storage.set<"is_managed">(pool.get<"managed">());
  storage.set<"pool">(pool);
  events::place(storage, block, call);
  return storage;
}

Ref free_for_cupy(Arguments call) {
  if (py::shared<"hooks_entered">().truth()) return {};
  Ref storage = call[0];
  events::give_back(storage, storage.get<"pool">().get<"returned">());
  return Py_None;
}

// The best fit among the cached blocks, with PyTorch's default options.
Ref allocate_for_torch(Arguments call) {
  int64_t size = call.size() == 5 ? rounded_size(call[1]) : 0;
  if (!size) return {};
  Ref allocator = call[0], block;
  {
    py::Holding held(allocator.get<"_lock">());
    Ref ordinary = allocator.get<"_ordinary">(), pools = ordinary.find(call[2]);
    if (!pools || allocator.get<"_group">() != ordinary || !allocator.get<"history">().is_none() ||
        allocator.get<"_has_options">().truth() || allocator.get<"_pending">().truth()) {
      return {};
    }
    Ref returned = allocator.get<"_returned">(), figures = allocator.get<"_figures">();
    auto is_shared = [](const Ref& each) { return !each.get<"users">().is_none(); };
    if (std::ranges::any_of(returned.items(), is_shared)) return {};
    for (PyObject* each : returned.items()) blocks::take_back(figures, each);
    Ref::check(PyList_SetSlice(returned, 0, PY_SSIZE_T_MAX, nullptr));

    int64_t small_limit = py::shared<"SMALL_LIMIT">().integer();
    Ref free = Ref(pools.items()[size <= small_limit]).get<"blocks">();
    size_t position = blocks::position_in(free, size, 0);
    if (position == free.items().size()) return {};
    block = free.items()[position];
    Ref::check(PySequence_DelItem(free, position));
    int64_t found = block.number<"size">();
    bool is_split = size <= small_limit || found - size > small_limit;
    blocks::claim(figures, block, is_split ? size : found, call[1]);
  }
  Ref storage = py::default_instance<"CachedStorage">();
  storage.set<"allocator">(allocator);
  events::place(storage, block, call);
  return storage;
}

Ref free_for_torch(Arguments call) {
  Ref storage = call[0];
  if (!storage.get<"block">().get<"users">().is_none()) return {};
  events::give_back(storage, storage.get<"allocator">().get<"_returned">());
  return Py_None;
}

PyMethodDef shortcuts[] = {
    py::function<launch>("launch"),
    py::function<postpone>("postpone"),
    py::function<allocate_for_cupy>("CupyPool.allocate"),
    py::function<free_for_cupy>("PooledStorage.__del__"),
    py::function<allocate_for_torch>("CachingAllocator.allocate"),
    py::function<free_for_torch>("CachedStorage.__del__"),
    py::function<analyses::kinds_in>("_kinds_in"),
    py::function<analyses::count_memory>("MemoryAnalysis.consume"),
    py::function<analyses::follow_stream>("ClockAnalysis._follow"),
    py::function<analyses::span_rows>("span_rows"),
    py::function<analyses::change_rows>("change_rows"),
    py::function<analyses::add_up_path>("_add_up"),
    py::function<analyses::keep_launches>("Solo._follow"),
};

Ref shortcut(Arguments call) {
  const char* name = PyUnicode_AsUTF8(Ref(call[0]).get<"__qualname__">());
  for (PyMethodDef& each : shortcuts) {
    if (std::strcmp(each.ml_name, name)) continue;
    Ref function = Ref::own(PyCFunction_New(&each, call[0]));
    return std::strchr(name, '.') ? Ref::own(PyInstanceMethod_New(function)) : function;
  }
  Ref::raise(PyExc_LookupError, name);
}

Ref walk_stack(Arguments) { return sites::walk_stack(); }
Ref insert(Arguments call) { return blocks::insert(call[0]), Py_None; }
Ref remove_block(Arguments call) { return blocks::remove(call[0]), Py_None; }
Ref cut(Arguments call) { return blocks::cut(call[0], Ref(call[1]).integer()); }
Ref absorb_next(Arguments call) { return blocks::absorb_next(call[0]), Py_None; }
Ref merge(Arguments call) { return blocks::merge(call[0]); }
Ref cache(Arguments call) { return blocks::cache(call[0], call[1]), Py_None; }
Ref take_back(Arguments call) { return blocks::take_back(call[0], call[1]) ? Py_True : Py_False; }

Ref claim(Arguments call) {
  blocks::claim(call[0], call[1], Ref(call[2]).integer(), call[3]);
  return Py_None;
}

Ref count(Arguments call) {
  blocks::Figures(call[0], Ref(call[2]).truth()).count(Ref(call[1]).integer(), Ref(call[3]).integer());
  return Py_None;
}

// `Module` in __init__.py has their types.
PyMethodDef functions[] = {
    py::function<shortcut>("shortcut"),   py::function<walk_stack>("walk_stack"),
    py::function<insert>("insert"),       py::function<remove_block>("remove"),
    py::function<cut>("cut"),             py::function<absorb_next>("absorb_next"),
    py::function<merge>("merge"),         py::function<count>("count"),
    py::function<claim>("claim"),         py::function<take_back>("take_back"),
    py::function<cache>("cache"),         {},
};

}  // namespace

extern "C" PyObject* gpufake_module(PyObject* shared) {
  py::shared_names = Py_NewRef(shared);
  PyObject* module = PyModule_New("gpufake_kernels.dispatch.module");
  return module && PyModule_AddFunctions(module, functions) == 0 ? module : nullptr;
}
