// Fills the slots that PyTorch's CUDA library fills, with no CUDA.
//
// It keeps each thread's current device and streams, and host memory, and memo.h repeats what Python
// has planned before. Everything else is asked of Python through the operator gpufake::service, so
// that exceptions travel the usual way. Destructors may not call Python, so what they release is
// queued.

#include <Python.h>

#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_ops.h>
#include <ATen/ops/resize_native.h>
#include <ATen/ops/set_native.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <random>

#include "host_watch.h"

using namespace c10;

namespace {

constexpr int kMaxDevices = 64;

// In the order of `Service` in gpufake/torch/_services.py.
enum Service : int64_t {
  kRaise, kMoveStorage, kDeviceCount, kCheckDevice, kNewStream, kRecord, kWait, kQueryEvent,
  kQueryStream, kSynchronizeEvent, kSynchronizeStream, kSynchronizeDevice, kElapsedNanoseconds,
  kRecordStream, kIsCapturing,
};

int64_t ask(Service service, int64_t a = 0, int64_t b = 0, int64_t c = 0) {
  static const auto op = Dispatcher::singleton().findSchemaOrThrow("gpufake::service", "");
  torch::jit::Stack stack{int64_t(service), a, b, c};
  op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), &stack);  // Past modes and the profiler.
  return stack.back().toInt();
}

int64_t as_int(const void* pointer) { return reinterpret_cast<int64_t>(pointer); }

// These outlive static destructors, since tensors may die later still.
auto& mutex = *new std::mutex;
auto& released = *new std::deque<int64_t>;  // Addresses, and event handles as negative numbers.
auto& pinned = *new std::map<const char*, size_t>;

thread_local DeviceIndex current_device = 0;
thread_local StreamId current_streams[kMaxDevices] = {};
// Memory that Python has already allocated for the next tensor.
thread_local int64_t staged_address = 0;
DeviceIndex autograd_devices = 1;
long cudnn_version = 0;

std::atomic<bool> has_released = false;

void release(int64_t item) {
  std::lock_guard lock(mutex);
  released.push_back(item);
  has_released = true;
}

// The next thing that was released; 0 if there is none.
int64_t pop_released() {
  if (!has_released) return 0;
  std::lock_guard lock(mutex);
  int64_t item = released.empty() ? 0 : released.front();
  if (item) released.pop_front();
  has_released = !released.empty();
  return item;
}

// It is 0 for a fake tensor or a wrapper, whose usual accessors throw.
int64_t storage_address(TensorImpl* tensor) {
  StorageImpl* storage = tensor->unsafe_storage().unsafeGetStorageImpl();
  return storage ? as_int(storage->_mutable_data_ptr_no_checks().get()) : 0;
}

int64_t allocate_on_device(size_t nbytes);

DeviceIndex index_of(Device device) { return device.has_index() ? device.index() : current_device; }

Stream make_stream(Device device, StreamId id) {
  return Stream(Stream::UNSAFE, Device(kCUDA, index_of(device)), id);
}

struct Guard final : impl::DeviceGuardImplInterface {
  DeviceType type() const override { return kCUDA; }
  // Autograd starts a thread for each of these at the first backward pass, and never asks again.
  DeviceIndex deviceCount() const noexcept override { return autograd_devices; }
  Device getDevice() const override { return {kCUDA, current_device}; }
  void setDevice(Device device) const override {
    if (device.index() > 0 && device.index() != current_device) ask(kCheckDevice, device.index());
    uncheckedSetDevice(device);
  }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (device.has_index() && device.index() < kMaxDevices) current_device = device.index();
  }
  Device exchangeDevice(Device device) const override {
    Device previous = getDevice();
    setDevice(device);
    return previous;
  }

  Stream getStream(Device device) const override {
    TORCH_CHECK(index_of(device) < kMaxDevices, "CUDA error: invalid device ordinal");
    return make_stream(device, current_streams[index_of(device)]);
  }
  Stream getDefaultStream(Device device) const override { return make_stream(device, 0); }
  Stream getNewStream(Device device, int priority) const override {
    return make_stream(device, ask(kNewStream, index_of(device), priority));
  }
  Stream getStreamFromGlobalPool(Device device, bool is_high_priority) const override {
    return getNewStream(device, is_high_priority ? -1 : 0);
  }
  Stream exchangeStream(Stream stream) const override {
    Stream previous = getStream(stream.device());
    current_streams[stream.device_index()] = stream.id();
    return previous;
  }
  bool queryStream(const Stream& stream) const override {
    return ask(kQueryStream, stream.device_index(), stream.id());
  }
  void synchronizeStream(const Stream& stream) const override {
    ask(kSynchronizeStream, stream.device_index(), stream.id());
  }
  void synchronizeDevice(DeviceIndex index) const override {
    ask(kSynchronizeDevice, index < 0 ? current_device : index);
  }
  // No `override`, because older versions lack it.
  bool isStreamCapturing(const Stream& stream) const {
    return ask(kIsCapturing, stream.device_index(), stream.id());
  }
  void recordDataPtrOnStream(const DataPtr& data, const Stream& stream) const override {
    ask(kRecordStream, stream.device_index(), stream.id(), as_int(data.get()));
  }

  void record(void** event, const Stream& stream, DeviceIndex, EventFlag) const override {
    int64_t handle = ask(kRecord, stream.device_index(), stream.id(), as_int(*event));
    *event = reinterpret_cast<void*>(handle);
  }
  void block(void* event, const Stream& stream) const override {
    if (event) ask(kWait, stream.device_index(), stream.id(), as_int(event));
  }
  bool queryEvent(void* event) const override { return !event || ask(kQueryEvent, as_int(event)); }
  void synchronizeEvent(void* event) const override {
    if (event) ask(kSynchronizeEvent, as_int(event));
  }
  double elapsedTime(void* start, void* end, DeviceIndex) const override {
    return ask(kElapsedNanoseconds, as_int(start), as_int(end)) / 1e6;
  }
  void destroyEvent(void* event, DeviceIndex) const noexcept override {
    if (event) release(-as_int(event));
  }
};

// Hands out addresses with no memory behind them.
struct DeviceMemory final : Allocator {
  static void free(void* address) {
    if (address) release(as_int(address));
  }
  DataPtr allocate(size_t nbytes) override {
    int64_t address = std::exchange(staged_address, 0);
    if (nbytes && !address) address = allocate_on_device(nbytes);
    void* pointer = reinterpret_cast<void*>(address);
    return {pointer, pointer, free, Device(kCUDA, current_device)};
  }
  DeleterFnPtr raw_deleter() const override { return free; }
  void copy_data(void* target, const void* source, size_t nbytes) const override {
    if (nbytes) ask(kMoveStorage, as_int(source), as_int(target), nbytes);
  }
};
auto& device_memory = *new DeviceMemory;

struct PinnedMemory final : Allocator {
  static void free(void* address) {
    {
      std::lock_guard lock(mutex);
      pinned.erase(static_cast<char*>(address));
    }
    release(as_int(address));  // Python frees it, after a last look at any copy's bytes.
  }
  DataPtr allocate(size_t nbytes) override {
    void* address = std::aligned_alloc(64, nbytes / 64 * 64 + 64);
    TORCH_CHECK(address, "CUDA error: out of memory (pinning ", nbytes, " bytes of host memory)");
    host_watch::announce(address, nbytes);
    std::lock_guard lock(mutex);
    pinned[static_cast<char*>(address)] = nbytes;
    return {address, address, free, kCPU};
  }
  void copy_data(void* target, const void* source, size_t nbytes) const override {
    default_copy_data(target, source, nbytes);
  }
};
auto& pinned_memory = *new PinnedMemory;

// It draws nothing, but keeps the seed and offset that programs save and restore.
struct SeedKeeper final : GeneratorImpl {
  // A generator can be pointed at another's state, as compiled checkpointing does.
  using State = std::array<uint64_t, 2>;
  std::shared_ptr<State> shared = std::make_shared<State>(State{default_rng_seed_val, 0});
  State& state() const { return *shared; }

  explicit SeedKeeper(DeviceIndex index)
      : GeneratorImpl(Device(kCUDA, index), DispatchKeySet(DispatchKey::CUDA)) {}
  void set_current_seed(uint64_t seed) override { state()[0] = seed, state()[1] = 0; }
  uint64_t current_seed() const override { return state()[0]; }
  uint64_t seed() override {
    set_current_seed(std::random_device()());
    return state()[0];
  }
  void set_offset(uint64_t offset) override { state()[1] = offset; }
  uint64_t get_offset() const override { return state()[1]; }
  void set_state(const TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == 8 || bytes.numel() == sizeof(State), "RNG state is wrong size");
    state()[1] = 0;
    std::memcpy(state().data(), bytes.data(), bytes.numel());
  }
  intrusive_ptr<TensorImpl> get_state() const override {
    at::TensorBase bytes = at::detail::empty_cpu({sizeof(State)}, kByte);
    std::memcpy(bytes.mutable_data_ptr(), state().data(), sizeof(State));
    return bytes.getIntrusivePtr();
  }
  void graphsafe_set_state(const intrusive_ptr<GeneratorImpl>& other) override {
    auto* keeper = dynamic_cast<SeedKeeper*>(other.get());
    TORCH_CHECK(keeper, "Expected a CUDA Generator");
    shared = keeper->shared;
  }
  intrusive_ptr<GeneratorImpl> graphsafe_get_state() const override {
    auto view = make_intrusive<SeedKeeper>(device().index());
    view->shared = shared;
    return view;
  }
  SeedKeeper* clone_impl() const override {
    auto* copy = new SeedKeeper(device().index());
    copy->state() = state();
    return copy;
  }
};

constexpr DispatchKeySet kCudaKeys(DispatchKey::CUDA);

at::Tensor empty(IntArrayRef sizes, std::optional<ScalarType> dtype, std::optional<Layout>,
                 std::optional<Device> device, std::optional<bool> pin,
                 std::optional<MemoryFormat> format) {
  TORCH_CHECK(!pin.value_or(false), "Only dense CPU tensors can be pinned");
  DeviceGuard guard(device.value_or(kCUDA));
  return at::detail::empty_generic(sizes, &device_memory, kCudaKeys, dtype_or_default(dtype), format);
}

at::Tensor empty_strided(IntArrayRef sizes, IntArrayRef strides, std::optional<ScalarType> dtype,
                         std::optional<Layout>, std::optional<Device> device,
                         std::optional<bool> pin) {
  TORCH_CHECK(!pin.value_or(false), "Only dense CPU tensors can be pinned");
  DeviceGuard guard(device.value_or(kCUDA));
  return at::detail::empty_strided_generic(sizes, strides, &device_memory, kCudaKeys,
                                           dtype_or_default(dtype));
}

void resize_storage(const Storage& storage, size_t nbytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  DeviceGuard guard(storage.device());
  DataPtr data = device_memory.allocate(nbytes);
  if (storage.data()) {
    device_memory.copy_data(data.get(), storage.data(), std::min(nbytes, storage.nbytes()));
  }
  storage.set_data_ptr_noswap(std::move(data));
  storage.set_nbytes(nbytes);
}

// Once a storage is large enough, the CPU's kernels below touch no data.
void grow(const Storage& storage, IntArrayRef sizes, IntArrayRef strides, size_t itemsize,
          int64_t offset) {
  if (offset < 0 || std::any_of(sizes.begin(), sizes.end(), [](auto n) { return n <= 0; })) return;
  size_t needed = strides.data() && !sizes.empty()
      ? at::detail::computeStorageNbytes(sizes, strides, itemsize, offset)
      : at::detail::computeStorageNbytesContiguous(sizes, itemsize, offset);
  if (needed > storage.nbytes()) resize_storage(storage, needed);
}

const at::Tensor& resize(const at::Tensor& self, IntArrayRef sizes,
                         std::optional<MemoryFormat> format) {
  if (self.sizes() != sizes) grow(self.storage(), sizes, {}, self.itemsize(), self.storage_offset());
  return at::native::resize_(self, sizes, format);
}

at::Tensor& set_storage(at::Tensor& self, Storage storage, int64_t offset, IntArrayRef sizes,
                        IntArrayRef strides) {
  if (storage.device_type() == kCUDA) grow(storage, sizes, strides, self.itemsize(), offset);
  return at::native::set_storage_cpu_(self, std::move(storage), offset, sizes, strides);
}

at::Tensor& set_empty(at::Tensor& self) {
  DeviceGuard guard(self.device());
  return set_storage(self, Storage(Storage::use_byte_size_t(), 0, &device_memory, true), 0, {0}, {});
}

// CUDA's choice of an attention kernel is a plain function of metadata, which serves fake tensors
// and wrappers too. So this goes straight to our kernel: a mode or a subclass that saw the operator
// would pass it to the meta kernel, which calls this again.
int64_t choose_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                         const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                         std::optional<double> scale, bool enable_gqa) {
  return at::_ops::_fused_sdp_choice::redispatch(kCudaKeys, query, key, value, mask, dropout,
                                                 is_causal, scale, enable_gqa);
}

}  // namespace

#include "memo.h"

namespace {

void forward_to_cpu(const OperatorHandle& op, torch::jit::Stack* stack) {
  // A view launches nothing, but its backward pass may.
  if (scopes::has_unnoted_nodes() && !py::is_exiting()) memo::in_python(scopes::current);
  op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
}

// PyTorch warns when one kernel replaces another.
struct Silence final : WarningHandler {
  void process(const Warning&) override {}
  WarningUtils::WarningHandlerGuard guard{this};
};

torch::Library& aten_library() {
  static auto* library =
      new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
  return *library;
}

}  // namespace

namespace at {

// It has no data members, so that it can be built in place over the hooks that PyTorch has cached.
struct GpufakeHooks final : CUDAHooksInterface {
  explicit GpufakeHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasCUDART() const override { return true; }
  bool hasCuSOLVER() const override { return true; }
  bool hasCuBLASLt() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  long versionCUDART() const override { return 13000; }
  std::string showConfig() const override { return "  - CUDA is modelled by gpufake\n"; }

  int getNumGPUs() const override { return ask(kDeviceCount); }
  DeviceIndex deviceCount() const override { return getNumGPUs(); }
  DeviceIndex current_device() const override { return ::current_device; }
  DeviceIndex getCurrentDevice() const override { return ::current_device; }
  void deviceSynchronize(DeviceIndex index) const override { Guard().synchronizeDevice(index); }

  // For a CUDA array interface. The layout of addresses is that of gpufake/machine/gpu.py.
  Device getDeviceFromPtr(void* pointer) const override {
    TORCH_CHECK(::as_int(pointer) >> 60 == 1, "The specified pointer resides on host memory");
    return {kCUDA, DeviceIndex(::as_int(pointer) >> 54 & 63)};
  }

  Allocator* getCUDADeviceAllocator() const override { return &device_memory; }
  Allocator* getPinnedMemoryAllocator() const override { return &pinned_memory; }
  bool isPinnedPtr(const void* pointer) const override {
    const char* address = static_cast<const char*>(pointer);
    std::lock_guard lock(mutex);
    auto after = pinned.upper_bound(address);
    return after != pinned.begin() && address <= std::prev(after)->first + std::prev(after)->second;
  }

  Generator getNewGenerator(DeviceIndex index) const override {
    return make_generator<SeedKeeper>(index < 0 ? ::current_device : index);
  }
  const Generator& getDefaultGenerator(DeviceIndex index) const override {
    static auto* generators = new Generator[kMaxDevices];
    index = index < 0 ? ::current_device : index;
    TORCH_CHECK(index < kMaxDevices, "CUDA error: invalid device ordinal");
    std::lock_guard lock(mutex);
    if (!generators[index].defined()) generators[index] = getNewGenerator(index);
    return generators[index];
  }

  bool hasCuDNN() const override { return true; }
  bool compiledWithCuDNN() const override { return true; }
  long versionCuDNN() const override { return cudnn_version; }
  long versionRuntimeCuDNN() const override { return cudnn_version; }
  bool supportsDilatedConvolutionWithCuDNN() const override { return true; }
  bool supportsDepthwiseConvolutionWithCuDNN() const override { return true; }
  bool supportsBFloat16ConvolutionWithCuDNNv8() const override { return true; }
  bool supportsBFloat16RNNWithCuDNN() const override { return true; }
  double batchnormMinEpsilonCuDNN() const override { return 0; }
};

C10_REGISTER_CLASS_WITH_PRIORITY(CUDAHooksRegistry, CUDAHooks, REGISTRY_PREFERRED, GpufakeHooks);

}  // namespace at

TORCH_LIBRARY(gpufake, m) {
  m.def("service(int kind, int a, int b, int c) -> int");
  m.def("resize_storage(Storage storage, int nbytes) -> ()",
        [](Storage storage, int64_t nbytes) { resize_storage(storage, nbytes); });
}

extern "C" {

void gpufake_install(int device_count) {
  autograd_devices = device_count;
  // If torch is already imported, it has cached other hooks.
  static_assert(sizeof(at::GpufakeHooks) == sizeof(at::CUDAHooksInterface));
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) at::GpufakeHooks({});
  impl::registerDeviceGuard(kCUDA, new Guard);
  SetAllocator(kCUDA, &device_memory, /*priority=*/200);
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(choose_attention);
  host_marks::install(PinnedMemory::free);
  host_watch::install([](const void* data) { return at::detail::getCUDAHooks().isPinnedPtr(data); });
  Silence silence;
  torch::Library& aten = aten_library();
  aten.impl("empty.memory_format", empty);
  aten.impl("empty_strided", empty_strided);
  aten.impl("resize_", resize);
  aten.impl("set_", set_empty);
  aten.impl("set_.source_Storage_storage_offset", set_storage);
}

// For operators that touch no data, whose CPU kernel serves every device.
void gpufake_forward_to_cpu(const char* name) {
  aten_library().impl(name, torch::CppFunction::makeFromBoxedFunction<forward_to_cpu>());
}

// Puts the memo in front of the Python kernel that an operator has.
void gpufake_memoise(const char* name) {
  auto op = Dispatcher::singleton().findOp(torch::jit::parseName(name)).value();
  Silence silence;
  aten_library().impl(name, torch::CppFunction::makeFromBoxedFunctor(std::make_unique<memo::Kernel>(op)));
}

PyObject* gpufake_module(PyObject* shared) {
  py::shared_names = Py_NewRef(shared);
  PyObject* module = PyModule_New("gpufake_kernels.torch_shim.module");
  return module && PyModule_AddFunctions(module, memo::functions) == 0 ? module : nullptr;
}

// DDP times its passes, and the CUDA library's timer would call the driver. This measures nothing.
void gpufake_replace_ddp_timer() {
  struct IdleTimer final : c10d::Timer {
    std::optional<int64_t> measureDifference(Event, Event) override { return std::nullopt; }
  };
  c10d::TimerRegistry()->Register(
      kCUDA, [](Device) { return std::make_unique<IdleTimer>(); }, REGISTRY_PREFERRED);
}

void gpufake_set_cudnn_version(long version) { cudnn_version = version; }

int gpufake_current_device() { return current_device; }

int64_t gpufake_current_stream(int device) { return current_streams[device]; }

// This thread's current device, then its current stream on each device.
void gpufake_save_selection(int64_t* selection) {
  selection[0] = current_device;
  std::copy_n(current_streams, kMaxDevices, selection + 1);
}

void gpufake_restore_selection(const int64_t* selection) {
  current_device = selection[0];
  std::copy_n(selection + 1, kMaxDevices, current_streams);
}

void gpufake_stage(int64_t address) { staged_address = address; }

// A Python object for a storage would turn off autograd's accumulation in place, so use these.
int64_t gpufake_storage_address(TensorImpl* tensor) { return storage_address(tensor); }
int64_t gpufake_storage_nbytes(TensorImpl* tensor) { return tensor->storage().nbytes(); }

// The rest is for the CUDA graphs of torch.compile, whose tensors may not own their memory.
bool gpufake_is_owning(StorageImpl* storage) {
  return storage->_mutable_data_ptr_no_checks().get_deleter() == DeviceMemory::free;
}

// It frees nothing, and returns the address.
int64_t gpufake_set_owning(StorageImpl* storage, bool is_owning) {
  DataPtr& data = storage->_mutable_data_ptr_no_checks();
  void* address = data.get();
  data.release_context();
  data = is_owning ? DataPtr(address, address, DeviceMemory::free, data.device())
                   : DataPtr(address, data.device());
  return as_int(address);
}

void gpufake_forbid_tensor(TensorImpl* tensor, const char* message) {
  tensor->release_storage_and_set_meta_custom_data_ptr_error_msg_(message);
}

void gpufake_forbid_storage(StorageImpl* storage, const char* message) {
  storage->release_data_and_set_meta_custom_data_ptr_error_msg_(message);
}
}
