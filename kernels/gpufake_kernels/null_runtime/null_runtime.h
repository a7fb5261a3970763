#include <stdint.h>

// `State` in __init__.py has the same fields.
struct gpufake_null {
  char name[256];
  int64_t major, minor, multiprocessors, threads_per_multiprocessor;
  int64_t shared_memory_per_block, shared_memory_per_multiprocessor, l2_bytes;
  int64_t total_memory, free_memory;
  // How often the host has waited for the device, copied from it, and given it a kernel.
  int64_t waits, reads, launches;
  // Unless negative, what a read of 4 or 8 bytes gives, and what a read of one byte does.
  int64_t answer, truth;
  // The last thing asked for that has no null form.
  const char *lacking;
};

extern struct gpufake_null gpufake_null;

intptr_t gpufake_null_handle(void);
