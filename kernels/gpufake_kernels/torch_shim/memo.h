// Carries out an operator without running Python, if Python has planned the same call before and
// no values are wanted. gpufake/torch/_execution.py does the same for any call.

#pragma once

#include <c10/util/hash.h>

#include <bit>

#include "../dispatch/launch.h"
#include "scopes.h"

namespace {
namespace memo {

using py::Ref;

constexpr size_t kMaxEntries = 16384;

class Gil {
 public:
  ~Gil() {
    if (was_exiting_ || !py::is_exiting()) PyGILState_Release(state_);
  }

 private:
  bool was_exiting_ = py::is_exiting();
  PyGILState_STATE state_ = PyGILState_Ensure();
};

thread_local PyObject* failure;

// Runs with the GIL. A Python error is raised again by Python, so that it travels the usual way.
template <typename Function>
auto in_python(Function function) {
  {
    Gil gil;
    try {
      return function();
    } catch (const py::Error&) {
      PyObject *type, *traceback;
      PyErr_Fetch(&type, &failure, &traceback);
      PyErr_NormalizeException(&type, &failure, &traceback);
      if (traceback) PyException_SetTraceback(failure, traceback);
      Py_XDECREF(type);
      Py_XDECREF(traceback);
    }
  }
  ask(kRaise);
  TORCH_INTERNAL_ASSERT(false);
}

// Free what C++ has let go of.
void collect_released() {
  while (int64_t item = pop_released()) {
    Ref address = Ref::of(item);
    if (py::shared<"live">().find(address)) {
      Ref::check(PyDict_DelItem(py::shared<"live">(), address));
    } else {
      py::shared<"release">()(address);
    }
  }
}

// `enter` of gpufake/torch/_state.py, which is called unless it would change nothing.
Ref enter(DeviceIndex device) {
  collect_released();
  int64_t stream = current_streams[device];
  Ref host = py::shared<"ACTIVE">().get<"local">().get<"context">();
  if (Ref context = host.get<"_extensions">().find(py::shared<"new_context">())) {
    Ref entered = context.get<"entered">();
    if (!entered.is_none() && !context.get<"allocator">().is_none()) {
      auto parts = entered.items();
      if (Ref(parts[0]).integer() == device && Ref(parts[1]).integer() == stream &&
          parts[2] == context.get<"stream">() &&
          (parts[3] == Py_None || parts[3] == context.get<"state">().get<"backward">())) {
        return context;
      }
    }
  }
  return py::shared<"enter">()(Ref::of(device), Ref::of(stream));
}

// C++ holds it from now on.
int64_t hand_over(const Ref& storage) {
  Ref address = storage.get<"address">();
  if (address.truth()) Ref::check(PyDict_SetItem(py::shared<"live">(), address, storage));
  return address.integer();
}

// All that a plan can depend on.
struct Key {
  std::vector<int64_t> words;
  // Apart, since many operators' plans do not depend on them.
  std::vector<int64_t> floats;
  // Those on a GPU, in the order in which a plan has them.
  std::vector<at::Tensor> tensors;

  void add_float(double value) {
    words.push_back('f');
    floats.push_back(std::bit_cast<int64_t>(value));
  }

  void add_all(IntArrayRef numbers) {
    words.push_back(numbers.size());
    words.insert(words.end(), numbers.begin(), numbers.end());
  }

  // These return false for what only Python can describe.
  bool add(const at::Tensor& tensor) {
    if (!tensor.defined()) return words.push_back('n'), true;
    const TensorImpl* impl = tensor.unsafeGetTensorImpl();
    if (impl->is_wrapped_number()) {
      if (impl->dtype() == kDouble) return add_float(*tensor.const_data_ptr<double>()), true;
      if (impl->dtype() != kLong) return false;
      return words.insert(words.end(), {'i', *tensor.const_data_ptr<int64_t>()}), true;
    }
    constexpr DispatchKeySet wrappers({DispatchKey::Python, DispatchKey::Functionalize});
    if (impl->key_set().has_any(wrappers) || !impl->has_storage() || tensor.is_nested()) return false;
    words.insert(words.end(), {'t', int64_t(tensor.scalar_type()), int64_t(tensor.device().type())});
    add_all(tensor.sizes());
    add_all(tensor.strides());
    if (tensor.is_cuda()) tensors.push_back(tensor);
    return true;
  }

  bool add(const IValue& value) {
    if (value.isTensor()) return add(value.toTensor());
    if (value.isList()) {
      auto items = value.toListRef();
      words.insert(words.end(), {'l', int64_t(items.size())});
      return std::ranges::all_of(items, [&](const IValue& item) { return add(item); });
    }
    if (value.isDouble()) {
      add_float(value.toDouble());
    } else if (value.isInt()) {
      words.insert(words.end(), {'i', value.toInt()});
    } else if (value.isBool()) {
      words.insert(words.end(), {'b', value.toBool()});
    } else if (value.isString()) {
      words.insert(words.end(), {'s', int64_t(value.toStringRef().size())});
      words.insert(words.end(), value.toStringRef().begin(), value.toStringRef().end());
    } else if (value.isDevice()) {
      words.insert(words.end(), {'d', int64_t(value.toDevice().type()), value.toDevice().index()});
    } else if (value.isNone() || value.isGenerator()) {
      words.push_back('n');
    } else {
      return false;
    }
    return true;
  }

  void add_settings() {
    words.push_back(int64_t(get_default_dtype_as_scalartype()));
    for (auto kind : {at::Float32Op::MATMUL, at::Float32Op::CONV, at::Float32Op::RNN}) {
      words.push_back(int64_t(at::globalContext().float32Precision(at::Float32Backend::CUDA, kind)));
    }
  }
};

struct Output {
  std::vector<int64_t> sizes, strides;
  ScalarType dtype;
};

// A `Repeat` of gpufake/torch/_execution.py, with the layouts of its outputs.
struct Entry {
  Ref repeat;
  std::vector<Output> outputs;
};

using Words = std::vector<int64_t>;
// The GIL guards it.
auto& entries = *new std::unordered_map<Words, std::shared_ptr<Entry>, c10::hash<Words>>;

void forget() { std::exchange(entries, {}).clear(); }

class Kernel;
// The call that this thread has just passed to Python.
struct Miss {
  Kernel* kernel;
  Key* key;
};
thread_local Miss miss{};

class Kernel final : public OperatorKernel {
 public:
  explicit Kernel(const OperatorHandle& op)
      : name(toString(op.operator_name())),
        python_(op.getComputedKernelForDispatchKey(DispatchKey::CUDA)) {}

  const std::string name;

  void operator()(const OperatorHandle& op, DispatchKeySet keys, torch::jit::Stack* stack) {
    size_t count = op.schema().arguments().size();
    Key key;
    key.words.reserve(64);
    key.words.push_back(as_int(this));
    bool is_keyed = !at::globalContext().deterministicAlgorithms() && !py::is_exiting() &&
                    std::ranges::all_of(torch::jit::last(*stack, count),
                                        [&](const IValue& each) { return key.add(each); }) &&
                    !key.tensors.empty();
    if (is_keyed) {
      key.add_settings();
      Outcome outcome = has_entries_ ? in_python([&] { return attempt(key, count, *stack); }) : kMissed;
      if (outcome == kDone) return;
      is_keyed = outcome == kMissed;
    }
    key.tensors.clear();
    struct Restoring {
      Miss outer;
      ~Restoring() { miss = outer; }
    } restoring{std::exchange(miss, {this, is_keyed ? &key : nullptr})};
    python_.callBoxed(op, keys, stack);
  }

  void remember(const Key& key, std::shared_ptr<Entry> entry, bool ignores_floats) {
    if (entries.size() >= kMaxEntries) forget();
    ignores_floats_ = ignores_floats;
    has_entries_ = true;
    std::swap(entries[words_of(key)], entry);
  }

 private:
  enum Outcome { kMissed, kDeclined, kDone };

  Words words_of(const Key& key) const {
    Words words = key.words;
    if (!ignores_floats_) words.insert(words.end(), key.floats.begin(), key.floats.end());
    return words;
  }

  Outcome attempt(const Key& key, size_t count, torch::jit::Stack& stack) {
    if (py::shared<"observers">().truth() || py::shared<"suspensions">().truth()) return kDeclined;
    auto found = ignores_floats_ || key.floats.empty() ? entries.find(key.words) : entries.find(words_of(key));
    if (found == entries.end()) return kMissed;
    std::shared_ptr<Entry> entry = found->second;
    DeviceIndex device = key.tensors[0].device().index();
    const Ref& repeat = entry->repeat;
    Ref context = enter(device), plan = repeat.get<"plan">(), metas = plan.get<"given">();
    if (context.get<"gpu">().get<"profile">() != repeat.get<"profile">()) return kMissed;

    launches::Launch work(context, plan);
    std::vector<at::Tensor> tensors;
    tensors.reserve(metas.items().size() + entry->outputs.size());
    work.given.reserve(metas.items().size());
    Ref operands = repeat.get<"operands">(), hazards = repeat.get<"hazards">();
    for (Ref position : operands.items()) {
      const at::Tensor& tensor = tensors.emplace_back(key.tensors.at(position.integer()));
      Ref storage = py::shared<"live">().find(Ref::of(storage_address(tensor.unsafeGetTensorImpl())));
      if (!storage) return kDeclined;
      int64_t offset = tensor.storage_offset() * tensor.itemsize();
      work.given.push_back({storage, metas.items()[work.given.size()], offset});
    }
    for (Ref hazard : hazards.items()) {
      auto storage = [&](int side) -> PyObject* {
        return work.given.at(Ref(hazard.items()[side]).integer()).storage;
      };
      if (storage(0) == storage(1)) return kDeclined;
    }
    if (!work.is_plain()) return kDeclined;
    Ref compute = repeat.get<"compute">(), cause = work.inherited_cause(Py_True);
    if (!cause && compute.is_none() && !work.reads_unknown()) return kDeclined;

    work.enqueue(Py_None);
    if (cause) {
      work.pass_on(cause);
    } else {
      Ref given = launches::tensors(work.given, py::shared<"FakeTensor">());
      Ref outputs = launches::tensors(work.outputs, py::shared<"FakeTensor">());
      Ref params = Ref::own(PyTuple_New(0));
      py::shared<"update_values">()(plan, given, outputs, compute, params, work.runtime);
    }
    work.finish();
    if (Ref libraries = repeat.get<"libraries">(); libraries.truth()) {
      py::shared<"ensure_workspaces">()(context, libraries);
    }
    for (size_t n = 0; n < work.outputs.size(); ++n) {
      const Output& output = entry->outputs[n];
      staged_address = hand_over(work.outputs[n].storage);
      DeviceIndex previous = std::exchange(current_device, device);
      tensors.push_back(at::detail::empty_strided_generic(output.sizes, output.strides,
                                                          &device_memory, kCudaKeys, output.dtype));
      current_device = previous;
    }
    Ref returns = repeat.get<"returns">();
    if (repeat.get<"bumps_versions">().truth()) {
      for (const IValue& each : stack[stack.size() - count].toListRef()) {
        if (!each.toTensor().is_inference()) each.toTensor().unsafeGetTensorImpl()->bump_version();
      }
    }
    torch::jit::drop(stack, count);
    for (PyObject* each : returns.items()) stack.push_back(returned(each, tensors));
    return kDone;
  }

  static IValue returned(const Ref& item, const std::vector<at::Tensor>& tensors) {
    if (item.is_none()) return at::Tensor();
    if (item.is_int()) return tensors.at(item.integer());
    List<at::Tensor> list;
    for (PyObject* each : item.items()) list.push_back(tensors.at(Ref(each).integer()));
    return list;
  }

  SafeKernelFunction python_;
  std::atomic<bool> has_entries_ = false;
  bool ignores_floats_ = false;
};

// What Python calls, through `native` of gpufake/torch/_state.py.

Ref is_miss(py::Arguments call) {
  return miss.key && miss.kernel->name == PyUnicode_AsUTF8(call[0]) ? Py_True : Py_False;
}

Ref remember(py::Arguments call) {
  auto entry = std::make_shared<Entry>(Entry{call[0], {}});
  for (Ref tensor : Ref(call[1]).items()) {
    auto* made = reinterpret_cast<TensorImpl*>(tensor.number<"_cdata">());
    entry->outputs.push_back({made->sizes().vec(), made->strides().vec(), made->dtype().toScalarType()});
  }
  miss.kernel->remember(*std::exchange(miss.key, nullptr), entry, Ref(call[2]).truth());
  return Py_None;
}

Ref raise_failure(py::Arguments) {
  Ref error = Ref::own(std::exchange(failure, nullptr));
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error)), error);
  throw py::Error();
}

Ref forget_all(py::Arguments) { return forget(), Py_None; }
Ref collect(py::Arguments) { return collect_released(), Py_None; }
Ref current_scope(py::Arguments) { return Ref::of(scopes::current()); }

PyMethodDef functions[] = {
    py::function<is_miss>("is_miss"),
    py::function<remember>("remember"),
    py::function<forget_all>("forget"),
    py::function<raise_failure>("raise_failure"),
    py::function<collect>("collect_released"),
    py::function<current_scope>("current_scope"),
    {},
};

}  // namespace memo

int64_t allocate_on_device(size_t nbytes) {
  return memo::in_python([&] {
    py::Ref context = memo::enter(current_device), site = sites::walk_stack();
    py::Ref size = py::Ref::own(PyLong_FromSize_t(nbytes));
    py::Ref storage = context.get<"allocator">()(size, context.get<"stream">(), site, Py_None);
    events::flush_if_full(context.get<"log">());
    return memo::hand_over(storage);
  });
}

}  // namespace
