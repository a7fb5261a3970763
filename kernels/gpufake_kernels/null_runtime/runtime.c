// CUDA's runtime and driver with no device: kernels do nothing, and memory is address space that is
// hardly touched. Real PyTorch then runs its own allocator, temporaries, checks and waits.

#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "null_runtime.h"

// Offsets and other tables that the host reads back are this small. Larger copies move nothing.
#define MAX_COPIED (64 << 10)
#define GRANULARITY (2 << 20)
#define DEVICE_BASE ((uintptr_t)1 << 44)

struct gpufake_null gpufake_null = {.answer = -1, .truth = -1};

struct range {
  char *start;
  size_t nbytes;
  enum cudaMemoryType type;
  struct range *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct range *ranges;
static int64_t used;

intptr_t gpufake_null_handle(void) {
  static intptr_t last;
  return __atomic_add_fetch(&last, 64, __ATOMIC_RELAXED);
}

// Addresses only ever rise, since PyTorch's allocator breaks ties by address.
static void *map(size_t nbytes, enum cudaMemoryType type) {
  static uintptr_t next = DEVICE_BASE;
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  pthread_mutex_lock(&lock);
  char *start = mmap((void *)next, nbytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  struct range *range = start == MAP_FAILED ? NULL : malloc(sizeof *range);
  if (range) {
    next += (nbytes / GRANULARITY + 2) * GRANULARITY;
    *range = (struct range){start, nbytes, type, ranges};
    ranges = range;
  }
  pthread_mutex_unlock(&lock);
  return range ? start : NULL;
}

static size_t unmap(void *start) {
  size_t nbytes = 0;
  pthread_mutex_lock(&lock);
  for (struct range **link = &ranges; *link; link = &(*link)->next) {
    struct range *range = *link;
    if (range->start == start) {
      munmap(start, nbytes = range->nbytes);
      *link = range->next;
      free(range);
      break;
    }
  }
  pthread_mutex_unlock(&lock);
  return nbytes;
}

static int take(size_t nbytes) {
  if (__atomic_add_fetch(&used, nbytes, __ATOMIC_RELAXED) <= gpufake_null.free_memory) return 1;
  __atomic_sub_fetch(&used, nbytes, __ATOMIC_RELAXED);
  return 0;
}

static int give_back(size_t nbytes) {
  __atomic_sub_fetch(&used, nbytes, __ATOMIC_RELAXED);
  return 0;
}

// A copy to pageable memory holds the host, so a wait straight after it is the same wait.
static __thread int has_just_copied;

static cudaError_t count_wait(void) {
  __atomic_add_fetch(&gpufake_null.waits, !has_just_copied, __ATOMIC_RELAXED);
  has_just_copied = 0;
  return cudaSuccess;
}

#define GIVE(target, value) return *(target) = (value), cudaSuccess

// PyTorch asks for the device at the start of every operation.
cudaError_t cudaGetDevice(int *device) {
  has_just_copied = 0;
  GIVE(device, 0);
}

// Devices

cudaError_t cudaGetDeviceCount(int *count) { GIVE(count, 1); }
cudaError_t cudaSetDevice(int device) { return device ? cudaErrorInvalidDevice : cudaSuccess; }
cudaError_t cudaDriverGetVersion(int *version) { GIVE(version, CUDART_VERSION); }

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
  *properties = (struct cudaDeviceProp){
      .major = gpufake_null.major,
      .minor = gpufake_null.minor,
      .totalGlobalMem = gpufake_null.total_memory,
      .multiProcessorCount = gpufake_null.multiprocessors,
      .maxThreadsPerMultiProcessor = gpufake_null.threads_per_multiprocessor,
      .sharedMemPerBlockOptin = gpufake_null.shared_memory_per_block,
      .sharedMemPerMultiprocessor = gpufake_null.shared_memory_per_multiprocessor,
      .l2CacheSize = gpufake_null.l2_bytes,
      .warpSize = 32,
      .maxThreadsPerBlock = 1024,
      .maxBlocksPerMultiProcessor = 32,
      .maxThreadsDim = {1024, 1024, 64},
      .maxGridSize = {INT32_MAX, 65535, 65535},
      .sharedMemPerBlock = 48 << 10,
      .regsPerBlock = 65536,
      .regsPerMultiprocessor = 65536,
      .unifiedAddressing = 1,
  };
  memcpy(properties->name, gpufake_null.name, sizeof gpufake_null.name);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
  struct cudaDeviceProp gpu;
  cudaGetDeviceProperties(&gpu, device);
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: GIVE(value, gpu.major);
    case cudaDevAttrComputeCapabilityMinor: GIVE(value, gpu.minor);
    case cudaDevAttrMultiProcessorCount: GIVE(value, gpu.multiProcessorCount);
    case cudaDevAttrMaxThreadsPerMultiProcessor: GIVE(value, gpu.maxThreadsPerMultiProcessor);
    case cudaDevAttrMaxThreadsPerBlock: GIVE(value, gpu.maxThreadsPerBlock);
    case cudaDevAttrMaxGridDimX: GIVE(value, gpu.maxGridSize[0]);
    case cudaDevAttrMaxGridDimY: GIVE(value, gpu.maxGridSize[1]);
    case cudaDevAttrMaxGridDimZ: GIVE(value, gpu.maxGridSize[2]);
    case cudaDevAttrMaxSharedMemoryPerBlock: GIVE(value, gpu.sharedMemPerBlock);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: GIVE(value, gpu.sharedMemPerBlockOptin);
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: GIVE(value, gpu.sharedMemPerMultiprocessor);
    case cudaDevAttrWarpSize: GIVE(value, gpu.warpSize);
    default: GIVE(value, 1);
  }
}

// Memory

cudaError_t cudaMalloc(void **start, size_t nbytes) {
  if (!nbytes) GIVE(start, NULL);
  if (!take(nbytes)) return cudaErrorMemoryAllocation;
  if ((*start = map(nbytes, cudaMemoryTypeDevice))) return cudaSuccess;
  give_back(nbytes);
  return cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void *start) { return give_back(unmap(start)); }

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
  *total = gpufake_null.total_memory;
  GIVE(available, gpufake_null.free_memory - used);
}

cudaError_t cudaHostAlloc(void **start, size_t nbytes, unsigned flags) {
  return (*start = map(nbytes, cudaMemoryTypeHost)) ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFreeHost(void *start) { return unmap(start), cudaSuccess; }

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *found, const void *pointer) {
  *found = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered};
  pthread_mutex_lock(&lock);
  for (struct range *range = ranges; range; range = range->next) {
    if ((uintptr_t)pointer - (uintptr_t)range->start < range->nbytes) found->type = range->type;
  }
  pthread_mutex_unlock(&lock);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *target, const void *source, size_t nbytes,
                            enum cudaMemcpyKind kind, cudaStream_t stream) {
  int is_read = kind == cudaMemcpyDeviceToHost;
  struct cudaPointerAttributes found;
  cudaPointerGetAttributes(&found, target);
  gpufake_null.reads += is_read;
  has_just_copied = 0;
  if (is_read && found.type == cudaMemoryTypeUnregistered) {
    count_wait();
    has_just_copied = 1;
  }
  int64_t said = nbytes == 1 ? gpufake_null.truth : gpufake_null.answer;
  if (is_read && said >= 0 && nbytes <= sizeof said) {
    memcpy(target, &said, nbytes);
  } else if (nbytes <= MAX_COPIED) {
    memmove(target, source, nbytes);
  } else if (is_read) {
    memset(target, 0, nbytes);
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void *target, const void *source, size_t nbytes, enum cudaMemcpyKind kind) {
  cudaMemcpyAsync(target, source, nbytes, kind, NULL);
  return kind == cudaMemcpyDeviceToDevice ? cudaSuccess : count_wait();
}

cudaError_t cudaMemset(void *target, int value, size_t nbytes) {
  if (nbytes <= MAX_COPIED) memset(target, value, nbytes);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *target, int value, size_t nbytes, cudaStream_t stream) {
  return cudaMemset(target, value, nbytes);
}

// Streams and events

cudaError_t cudaDeviceSynchronize(void) { return count_wait(); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return count_wait(); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return count_wait(); }

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  *least = 0;
  GIVE(greatest, -5);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
  GIVE(stream, (cudaStream_t)gpufake_null_handle());
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority) { GIVE(priority, 0); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  GIVE(event, (cudaEvent_t)gpufake_null_handle());
}

// Not zero, which programs would divide by.
cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) { GIVE(ms, 1); }

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
  GIVE(status, cudaStreamCaptureStatusNone);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **nodes, const cudaGraphEdgeData **edges,
                                     size_t *count) {
  GIVE(status, cudaStreamCaptureStatusNone);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
  gpufake_null.lacking = "CUDA graphs";
  return cudaErrorNotSupported;
}

// Kernels

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *found, const void *kernel) {
  int capability = 10 * gpufake_null.major + gpufake_null.minor;
  // PyTorch's wheels have no code for 8.9, which runs that of 8.6.
  int compiled_for = capability == 89 ? 86 : capability;
  *found = (struct cudaFuncAttributes){
      .ptxVersion = compiled_for,
      .binaryVersion = compiled_for,
      .maxThreadsPerBlock = 1024,
      .numRegs = 32,
      .maxDynamicSharedSizeBytes = gpufake_null.shared_memory_per_block,
  };
  return cudaSuccess;
}

// The truth depends on each kernel's registers. It sizes only buffers of a few kilobytes.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *kernel,
                                                                   int threads, size_t shared,
                                                                   unsigned flags) {
  GIVE(blocks, 2);
}

int __cudaGetKernel(const void **kernel, const void *function) { GIVE(kernel, function); }

// The driver

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
  *flags = 0;
  GIVE(is_active, 1);
}

int cuDevicePrimaryCtxRetain(intptr_t *context, int device) { GIVE(context, 64); }
int cuCtxGetCurrent(intptr_t *context) { GIVE(context, 64); }
int cuModuleLoadData(intptr_t *module) { GIVE(module, gpufake_null_handle()); }
int cuModuleGetFunction(intptr_t *function) { GIVE(function, gpufake_null_handle()); }
int cuGetErrorString(int error, const char **text) { GIVE(text, "the null runtime has no device"); }

// A handle to physical memory is its size.
static int create(size_t *handle, size_t nbytes) {
  return *handle = nbytes, take(nbytes) ? cudaSuccess : cudaErrorMemoryAllocation;
}

static int reserve(void **start, size_t nbytes) {
  return (*start = map(nbytes, cudaMemoryTypeDevice)) ? cudaSuccess : cudaErrorMemoryAllocation;
}

static int granularity(size_t *nbytes) { GIVE(nbytes, GRANULARITY); }
static int zero(int *value) { GIVE(value, 0); }
static int nothing(void) { return 0; }

// These serve expandable segments.
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *result) {
  if (result) *result = cudaDriverEntryPointSuccess;
  if (!strcmp(name, "cuMemAddressReserve")) GIVE(function, reserve);
  if (!strcmp(name, "cuMemCreate")) GIVE(function, create);
  if (!strcmp(name, "cuMemRelease")) GIVE(function, give_back);
  if (!strcmp(name, "cuMemGetAllocationGranularity")) GIVE(function, granularity);
  GIVE(function, strncmp(name, "cuDeviceGet", strlen("cuDeviceGet")) ? (void *)nothing : zero);
}
