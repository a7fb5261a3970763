// Tells Python of the CPU operators that use pinned memory. It is switched on only while some
// asynchronous copy may be using such memory.

#include "host_marks.h"

namespace host_watch {

std::atomic<bool> is_on{false};
at::CallbackHandle observer;
bool (*is_pinned)(const void*);

bool is_watched(const at::Tensor& tensor) {
  c10::StorageImpl* storage = host_marks::host_storage(tensor);
  // A subclass or a wrapper may have no data, and refuse to be asked for it.
  constexpr c10::DispatchKeySet wrappers({c10::DispatchKey::Python, c10::DispatchKey::Functionalize});
  return storage && !tensor.key_set().has_any(wrappers) && !tensor.is_nested() &&
         is_pinned(storage->_mutable_data_ptr_no_checks().get());
}

// These use only the elements that other arguments select.
bool is_selective(const std::string& name) {
  for (const char* word : {"index", "gather", "scatter", "take", "put_", "masked", "embedding"}) {
    if (name.find(word) != name.npos) return true;
  }
  return false;
}

void announce(void* address, size_t nbytes) {
  static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("gpufake::host_pinned", "");
  torch::jit::Stack stack{reinterpret_cast<int64_t>(address), int64_t(nbytes)};
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
}

void tell(const at::Tensor& tensor, bool writes) {
  static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("gpufake::host_access", "");
  torch::jit::Stack stack{reinterpret_cast<int64_t>(tensor.const_data_ptr()), tensor.sizes(),
                          tensor.strides(), int64_t(tensor.itemsize()), writes};
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
}

std::unique_ptr<at::ObserverContext> before(const at::RecordFunction& function) {
  if (!is_on) return nullptr;
  auto inputs = function.inputs();
  bool has_pinned = false, has_device = false;
  for (const c10::IValue& input : inputs) {
    host_marks::for_tensors(input, [&](const at::Tensor& tensor) {
      has_device |= tensor.defined() && !tensor.is_cpu();
      has_pinned |= is_watched(tensor);
    });
  }
  // Copies to and from a device have their handler.
  auto name = has_pinned && !has_device ? function.operator_name() : std::nullopt;
  auto op = name ? c10::Dispatcher::singleton().findSchema(*name) : std::nullopt;
  if (!op || name->name.rfind("aten::", 0) != 0) return nullptr;
  if (name->name != "aten::copy_" && host_marks::is_transparent(*op)) return nullptr;
  // These reach the elements, if at all, through other operators.
  if (name->name.ends_with("_copy") || name->name == "aten::lift_fresh") return nullptr;

  const auto& arguments = op->schema().arguments();
  for (size_t i = is_selective(name->name); i < std::min(inputs.size(), arguments.size()); ++i) {
    bool writes = arguments[i].alias_info() && arguments[i].alias_info()->isWrite();
    host_marks::for_tensors(inputs[i], [&](const at::Tensor& tensor) {
      if (is_watched(tensor) && tensor.numel()) tell(tensor, writes);
    });
  }
  return nullptr;
}

void install(bool (*finds_pinned)(const void*)) {
  is_pinned = finds_pinned;
  observer = at::addGlobalCallback(
      at::RecordFunctionCallback(before).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
  at::disableCallback(observer);
  pthread_atfork(nullptr, nullptr, [] { is_on = false; });  // A child has its own memory.
}

}  // namespace host_watch

TORCH_LIBRARY_FRAGMENT(gpufake, m) {
  m.def("host_pinned(int address, int nbytes) -> ()");
  m.def("host_access(int address, int[] sizes, int[] strides, int itemsize, bool writes) -> ()");
}

extern "C" void gpufake_free_pinned(void* address) { std::free(address); }

extern "C" void gpufake_watch_host(bool is_on) {
  if (host_watch::is_on.exchange(is_on) == is_on) return;
  is_on ? at::reenableCallback(host_watch::observer) : at::disableCallback(host_watch::observer);
}
