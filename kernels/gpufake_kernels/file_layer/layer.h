// A copy-on-write layer over the whole file system, inside each process of a program.
//
// The layer's folder has a tree, `files`, which mirrors the logical paths that the program uses.
// An entry there hides the real one of that name, and is one of these:
//
//   - a file, link, pipe, socket or directory that the program made or changed: its "own";
//   - a symbolic link to GONE, for a deletion;
//   - a symbolic link to ALIAS and a real path, for a real file that was only renamed;
//   - a directory with a link named LOWER, which is merged with the real directory named there.
//
// Every system call that takes a path reaches `dispatch`, from a wrapper of libc's function or
// else from a seccomp trap. So all that lies below `dispatch` may run in a signal handler, in the
// child of vfork, or on a thread that libc does not know: it uses no errno, malloc or stdio, and
// returns minus the error number, as the kernel does.
//
// An overlay mount would need a user namespace, which Docker forbids by default. A supervisor that
// answered seccomp's notifications would add a switch of process to every read. With wrappers,
// reading a file that the program has not changed takes no extra system call.
#pragma once

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define EXPORTED __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))

// As in changes.py.
#define MARK "\001gpufake "
#define GONE MARK "gone"
#define ALIAS MARK "alias "
#define LOWER MARK "lower"
// An empty file in a merged directory, which takes changes to the directory's mode and owner.
#define ATTRIBUTES MARK "attributes"

// The folder, after SELECTIVE if the layer is that.
#define LAYER_VARIABLE "GPUFAKE_LAYER"
#define SELECTIVE "selective:"
#define STATIC_VARIABLE "GPUFAKE_STATIC_PROGRAM"

// A path of up to PATH_MAX, with room for the layer's folder before it and one name after it.
#define FOLDER_MAX 480
typedef char Path[FOLDER_MAX + PATH_MAX + NAME_MAX + 32];

// In the sixth argument, which no call on a path has, this lets a call pass the seccomp filter.
#define PASS 0x67707566

static inline long kernel6(long number, long a, long b, long c, long d, long e, long f) {
    // The register is cleared afterwards, or a later call by other code might pass too.
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall; xor %%r9d, %%r9d"
                     : "+a"(number), "+r"(r9)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8)
                     : "rcx", "r11", "memory", "cc");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b,
                     x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e,
                     x5 __asm__("x5") = f;
    __asm__ volatile("svc 0; mov x5, xzr"
                     : "+r"(x0), "+r"(x5)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4)
                     : "memory");
    return x0;
#else
#error "the file layer needs x86-64 or AArch64"
#endif
}

#define FIVE_ARGUMENTS(a, b, c, d, e, ...) (long)(a), (long)(b), (long)(c), (long)(d), (long)(e)
#define KERNEL(name, ...) kernel6(SYS_##name, FIVE_ARGUMENTS(__VA_ARGS__, 0, 0, 0, 0, 0), PASS)
#define DISPATCH(name, ...) \
    dispatch(SYS_##name, (long[6]){FIVE_ARGUMENTS(__VA_ARGS__, 0, 0, 0, 0, 0)})

static inline long status_of(const char *path, struct stat *status) {
    return KERNEL(newfstatat, AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

static inline bool is_same_file(const struct stat *one, const struct stat *other) {
    return one->st_ino == other->st_ino && one->st_dev == other->st_dev;
}

static inline long open_directly(const char *path, int flags, int mode) {
    return KERNEL(openat, AT_FDCWD, path, flags | O_CLOEXEC, mode);
}

static inline long read_link(const char *path, char *target) {
    long size = KERNEL(readlinkat, AT_FDCWD, path, target, PATH_MAX + sizeof ALIAS);
    target[size < 0 ? 0 : size] = 0;
    return size;
}

// NULL on failure.
static inline void *map(void *address, size_t size, int protection, int flags, int fd, long at) {
    long result = kernel6(SYS_mmap, (long)address, size, protection, flags, fd, at);
    return result < 0 ? NULL : (void *)result;
}

static inline void *map_zeros(size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return map(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
}

static inline bool starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

// Whether `path` is `folder` or lies under it. The root is the empty string here.
static inline bool is_within(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return !strncmp(path, folder, length) && (!path[length] || path[length] == '/');
}

static inline char *joined(char *out, const char *first, const char *second, const char *third) {
    strcpy(stpcpy(stpcpy(out, first), second), third);
    return out;
}

// Returns the end of the text, as stpcpy does.
static inline char *append_number(char *end, unsigned long number) {
    if (number >= 10) end = append_number(end, number / 10);
    *end++ = '0' + number % 10;
    *end = 0;
    return end;
}

static inline char *descriptor_path(char *out, int fd) {
    append_number(stpcpy(out, "/proc/self/fd/"), fd);
    return out;
}

// state.c: what the processes of a run share.

struct shared {
    // Rises whenever a path may have come to lead to another directory.
    _Atomic uint64_t generation;
    // Only entries that were pinned are in the layer, and all other writes go through.
    bool is_selective;
    // A real file with several names was copied, so a name alone no longer says what is changed.
    _Atomic bool has_shared_inodes;
    struct timespec started;
    _Atomic uint32_t socket_count, rules_size, moves_size;
    // One bit for the hash of each name that has, or had, an entry in the layer.
    _Atomic uint8_t names[1 << 17];
    char rules[1 << 16], moves[1 << 22];
};

struct lock {
    long fd;
    uint64_t signals;
};

extern struct shared *shared;
extern char layer_folder[FOLDER_MAX], layer_files[FOLDER_MAX + 8];

bool find_layer(void);
static inline bool is_active(void) { return shared || find_layer(); }
long open_layer(const char *folder, int flags);
struct lock lock_layer(void);
void unlock_layer(struct lock *lock);
// Holds the lock to the end of the block.
#define LOCKED __attribute__((cleanup(unlock_layer))) struct lock held = lock_layer()
uint64_t hash_of(const char *text, size_t length, uint64_t seed);
void note_name(const char *name);
bool is_name_noted(const char *name, size_t length);
bool goes_through(const char *logical);
bool has_rule_below(const char *logical);
bool close_rules_below(const char *logical);
long add_rule(const char *path, bool through);
long note_move(const char *from, const char *to);
bool to_logical(char *path);
long refuse(const char *action, const char *path);

// paths.c: from the program's path to the place where the kernel finds it.

struct entry {
    // Absolute, and free of links and dots. The root is the empty string.
    Path logical;
    // Where it is, if it exists. A merged directory is at its real one.
    Path physical;
    // The real path that the name stands for unless the layer hides it. Empty if there is none.
    Path below;
    // Its type is 0 if it does not exist.
    struct stat status;
    bool has_upper, is_own, is_through;
    // The kernel would not have found this by the program's path.
    bool is_diverted;
    bool ends_in_slash, ends_in_dot;
};

enum {
    FOLLOW = 1,
    // The last name itself is meant, even if it is a link and a slash follows it.
    NAME_ONLY = 2,
    // The file behind a descriptor that was opened for reading is meant, not its link in /proc.
    FOR_CHANGE = 4,
};

static inline int type_of(const struct entry *entry) { return entry->status.st_mode & S_IFMT; }
static inline bool is_merged(const struct entry *entry) {
    return entry->has_upper && !entry->is_own && type_of(entry) == S_IFDIR;
}
static inline char *upper_path(char *out, const struct entry *entry) {
    return joined(out, layer_files, entry->logical, "");
}

long resolve(int dirfd, const char *path, int how, struct entry *entry);
long resolve_existing(int dirfd, const char *path, int how, struct entry *entry);
bool is_untouched(int dirfd, const char *path);
void forget_working_directory(void);
long logical_directory(int dirfd, char *out);
char *inode_path(char *out, const struct stat *status);

// entries.c: the steps that changes are made of. The caller holds the lock.

char *scratch_path(char *out);
long may_change_parent(const struct entry *entry);
long make_real_parents(const struct entry *entry);
long give_upper(struct entry *entry);
long make_room(const struct entry *entry);
long put(const char *made, const struct entry *entry);
long put_mark(const char *mark, const char *real, const struct entry *entry);
long remove_entry(const struct entry *entry);
long copy_to(const char *path, const struct entry *entry, bool with_data);
long copy_up(struct entry *entry, bool with_data);

// readers.c

void move_readers(const struct stat *real, const char *copy);

// changes.c: the calls that change files.

long open_for_change(int dirfd, const char *path, int flags, int mode);
long remove_path(int dirfd, const char *path, int flags);
long make_node(int dirfd, const char *path, int mode, long device, const char *target);
long rename_path(int from_dirfd, const char *from, int to_dirfd, const char *to, int flags);
long link_path(int from_dirfd, const char *from, int to_dirfd, const char *to, int flags);
enum change { CONTENT, TIMES, OTHER_ATTRIBUTES };
long prepare_change(int dirfd, const char *path, int flags, enum change change, char *physical);

// listings.c

struct record {
    uint64_t inode;
    int64_t next;
    unsigned short size;
    unsigned char type;
    char name[];
};

struct listing {
    size_t capacity, size, position;
    // libc's DIR, or NULL for a program that asks the kernel itself.
    void *stream;
    char records[];
};

struct listing *list_real(const char *path);
struct listing *list_directory(const struct entry *directory);
struct record *next_record(struct listing *listing);
struct record *next_child(struct listing *listing);
void free_listing(struct listing *listing);
void begin_listing(int fd, void *stream);
struct listing *listing_of(int fd, void *stream);
void end_listing(int fd);
long read_listing(int fd, char *buffer, size_t size);

// sockets.c

long bind_socket(int fd, const void *address, unsigned size);
long reach_socket(long number, const long *arguments, int address_index);
long name_socket(long number, int fd, void *address, unsigned *size);
bool names_a_file(const void *address, unsigned size);

// programs.c

typedef long starter(const char *path, char *const *argv, char *const *envp, void *context);
starter replace_process;
long launch(int dirfd, const char *path, char *const *argv, char *const *envp, starter *start,
            void *context);
void restore_environment(void);
extern const char *library_path;

// static_programs.c

extern const char *static_program;
void adopt_program(char **argv, char **envp);

// calls.c

long dispatch(long number, const long *arguments);

// trap.c

long catch_traps(void);
long trap_changes(void);
long trap_all_from(uintptr_t start, uintptr_t end);

// binding.c

void *libc_function(const char *name);
long bind_wrappers(bool in_loaded_code);
