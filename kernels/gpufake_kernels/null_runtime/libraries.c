// Calls that need no state, and those of NVIDIA's libraries whose answers PyTorch goes by.
// `stubs.py` writes the rest of the libraries.

#include <stddef.h>
#include <string.h>

#include "null_runtime.h"

#define GIVE(target, value) return *(target) = (value), 0
// PyTorch keeps a workspace for each handle, so they must differ.
#define CREATES_HANDLE(name) \
  int name(intptr_t *handle) { GIVE(handle, gpufake_null_handle()); }
#define DOES_NOTHING(name) \
  int name(void) { return 0; }
#define LAUNCHES(name) \
  int name(void) { return gpufake_null.launches++, 0; }

LAUNCHES(cuLaunchKernel)
LAUNCHES(cudaLaunchKernel)
LAUNCHES(cudaLaunchKernelExC)
LAUNCHES(__cudaLaunchKernel)

CREATES_HANDLE(cublasCreate_v2)
CREATES_HANDLE(cusolverDnCreate)
CREATES_HANDLE(cusparseCreate)
CREATES_HANDLE(cudnnCreate)

DOES_NOTHING(cuInit)
DOES_NOTHING(cuCtxSetCurrent)
DOES_NOTHING(cuTensorMapEncodeTiled)
DOES_NOTHING(cudaGetLastError)
DOES_NOTHING(cudaPeekAtLastError)
DOES_NOTHING(cudaEventDestroy)
DOES_NOTHING(cudaEventQuery)
DOES_NOTHING(cudaEventRecord)
DOES_NOTHING(cudaEventRecordWithFlags)
DOES_NOTHING(cudaStreamQuery)
DOES_NOTHING(cudaStreamWaitEvent)
DOES_NOTHING(cudaThreadExchangeStreamCaptureMode)
DOES_NOTHING(cudaFuncSetAttribute)
DOES_NOTHING(cudaMemcpy2DAsync)
DOES_NOTHING(cudaMemcpyToSymbol)
DOES_NOTHING(__cudaPushCallConfiguration)
DOES_NOTHING(__cudaPopCallConfiguration)

// NVML. Without `nvmlInit`, which Python calls, PyTorch counts devices through the runtime.
#define NOT_SUPPORTED(name) \
  int name(void) { return 3; }

NOT_SUPPORTED(nvmlInit)
NOT_SUPPORTED(nvmlDeviceGetNvLinkRemoteDeviceType)
NOT_SUPPORTED(nvmlDeviceGetNvLinkRemotePciInfo_v2)
NOT_SUPPORTED(nvmlSystemGetCudaDriverVersion_v2)
DOES_NOTHING(nvmlInit_v2)
DOES_NOTHING(nvmlDeviceGetHandleByPciBusId_v2)
DOES_NOTHING(nvmlDeviceGetGpuFabricInfoV)
int nvmlDeviceGetComputeRunningProcesses(void *device, unsigned *count) { GIVE(count, 0); }

// NVRTC. Compiling a kernel that never runs would take a third of a second.
CREATES_HANDLE(nvrtcCreateProgram)
int nvrtcGetCUBINSize(void *program, size_t *nbytes) { GIVE(nbytes, 1); }
int nvrtcGetPTXSize(void *program, size_t *nbytes) { GIVE(nbytes, 1); }
const char *nvrtcGetErrorString(int error) { return "the null runtime compiles nothing"; }
int nvrtcVersion(int *major, int *minor) { return *major = 13, *minor = 0; }

// cuBLAS

#define HEURISTIC_RESULT_BYTES 96

int cublasGetMathMode(void *handle, int *mode) { GIVE(mode, 0); }
int cublasGetPointerMode_v2(void *handle, int *mode) { GIVE(mode, 0); }

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *product, void *a, void *b, void *c, void *d,
                                   void *preference, int wanted, void *results, int *count) {
  memset(results, 0, HEURISTIC_RESULT_BYTES);
  GIVE(count, 1);
}

// These give their verdict on the arguments in the host's memory.
#define ACCEPTS_BATCHES(type)                                                                    \
  int cublas##type##geqrfBatched(void *handle, int m, int n, void *a, int lda, void *tau,        \
                                 int *info) {                                                    \
    GIVE(info, 0);                                                                               \
  }                                                                                              \
  int cublas##type##getrsBatched(void *handle, int form, int n, int sides, void *a, int lda,     \
                                 void *pivots, void *b, int ldb, int *info) {                    \
    GIVE(info, 0);                                                                               \
  }                                                                                              \
  int cublas##type##gelsBatched(void *handle, int form, int m, int n, int sides, void *a,        \
                                int lda, void *b, int ldb, int *info) {                          \
    GIVE(info, 0);                                                                               \
  }

ACCEPTS_BATCHES(S)
ACCEPTS_BATCHES(D)
ACCEPTS_BATCHES(C)
ACCEPTS_BATCHES(Z)

// cuDNN. Its engines have no notes, no knobs and no workspace. Heuristics offer one, but some
// graphs ask for another by its number.

enum { TYPE_INT64 = 3, TYPE_BACKEND_DESCRIPTOR = 15, TYPE_INT32 = 23, STATUS_NOT_SUPPORTED = 3000 };
enum { ENGINECFG_KNOB_CHOICES = 302, ENGINE_KNOB_INFO = 1302, OPERATIONGRAPH_ENGINE_COUNT = 802 };

DOES_NOTHING(cudnnBackendDestroyDescriptor)
DOES_NOTHING(cudnnBackendSetAttribute)
DOES_NOTHING(cudnnBackendFinalize)

int cudnnBackendCreateDescriptor(int kind, intptr_t *made) { GIVE(made, gpufake_null_handle()); }

int cudnnBackendGetAttribute(void *descriptor, int name, int type, int64_t wanted, int64_t *count,
                             int64_t *values) {
  int is_knobs = name == ENGINECFG_KNOB_CHOICES || name == ENGINE_KNOB_INFO;
  if (type == TYPE_INT64 && wanted && values) *values = name == OPERATIONGRAPH_ENGINE_COUNT ? 32 : 0;
  if (type == TYPE_INT32 && wanted && values) *(int32_t *)values = 0;
  if (count) *count = type == TYPE_INT64 || (type == TYPE_BACKEND_DESCRIPTOR && !is_knobs);
  return 0;
}

int cudnnGetStream(void *handle, void **stream) { GIVE(stream, NULL); }

// cuDNN itself lays out the weights of these, and sizes what their backward pass needs.
int cudnnGetRNNWeightSpaceSize(void) {
  gpufake_null.lacking = "cuDNN's recurrent networks";
  return STATUS_NOT_SUPPORTED;
}
