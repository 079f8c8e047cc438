// All that the runtime asks of the system: memory, files, threads, the clock and the CPU.
//
// The library is linked without the C library's files, so each symbol binds to its first version,
// and none may lie in libc_nonshared.a, as fstat and pthread_atfork have.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

// The first version of memcpy, unlike that of memmove, uses no wide vectors.
__attribute__((visibility("hidden"))) void *memcpy(void *into, const void *from, size_t count) {
    return memmove(into, from, count);
}

// Memory for `free`. Large blocks ask for huge pages, as NumPy's do.
static void *os_allocate(size_t alignment, size_t bytes) {
    void *memory;
    if (posix_memalign(&memory, alignment, bytes)) return NULL;
    size_t skipped = -(uintptr_t)memory % 4096;
    if (bytes >= 4 << 20) madvise((char *)memory + skipped, bytes - skipped, MADV_HUGEPAGE);
    return memory;
}

// Maps a file for reading if it has the expected size. Gives its size, or -1 with errno set.
static int64_t os_map(const char *path, int64_t expected, const char **memory) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return -1;
    int64_t bytes = lseek(file, 0, SEEK_END);
    if (bytes == expected) {
        void *mapped = mmap(NULL, bytes, PROT_READ, MAP_SHARED, file, 0);
        if (mapped == MAP_FAILED) bytes = -1;
        else *memory = mapped;
    }
    int reason = errno;
    close(file);
    errno = reason;
    return bytes;
}

static void os_unmap(const char *memory, int64_t bytes) { munmap((void *)memory, bytes); }

// The path of a file in the folder of this library.
static void os_beside_library(const char *name, char path[PATH_MAX]) {
    Dl_info found;
    const char *own = dladdr((void *)os_beside_library, &found) ? found.dli_fname : "";
    const char *slash = strrchr(own, '/');
    snprintf(path, PATH_MAX, "%.*s%s", slash ? (int)(slash + 1 - own) : 0, own, name);
}

static double os_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

// A lock that any thread may release.
typedef sem_t os_lock;

static void os_init_lock(os_lock *lock, int is_free) { sem_init(lock, 0, is_free); }
static void os_release(os_lock *lock) { sem_post(lock); }

static void os_acquire(os_lock *lock) {
    while (sem_wait(lock)) continue;  // a signal ends the wait
}

// Whether it got the lock within a twentieth of a second.
static int os_acquire_soon(os_lock *lock) {
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    end.tv_nsec += 50000000;
    end.tv_sec += end.tv_nsec / 1000000000;
    end.tv_nsec %= 1000000000;
    return !sem_timedwait(lock, &end);
}

static int os_start_thread(void *function, void *argument) {
    pthread_t thread;
    return !pthread_create(&thread, NULL, (void *(*)(void *))function, argument);
}

int __register_atfork(void (*before)(void), void (*parent)(void), void (*child)(void), void *);

static void os_around_fork(void (*before)(void), void (*parent)(void), void (*child)(void)) {
    __register_atfork(before, parent, child, NULL);
}

// Reads up to two numbers from a file of a cgroup. "max", which is no limit, is none.
static void read_limits(const char *mount, const char *group, const char *name, long numbers[2]) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "/sys/fs/cgroup/%s%s/%s", mount, group, name);
    FILE *file = fopen(path, "re");
    if (!file) return;
    fscanf(file, "%ld %ld", numbers, numbers + 1);
    fclose(file);
}

// The cores of the process's affinity, or fewer under the quota of its cgroup or one above that.
static int os_cores(void) {
    cpu_set_t allowed;
    long cores = sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN)
                                                                : CPU_COUNT(&allowed);
    FILE *groups = fopen("/proc/self/cgroup", "re");
    char line[PATH_MAX];
    while (groups && fgets(line, sizeof line, groups)) {
        char *rest = line;
        strsep(&rest, ":");
        char *mount = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (!group || (*mount && strcmp(mount, "cpu") && !strstr(mount, "cpuacct"))) continue;
        for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
            long limits[3] = {0};  // the quota and the period
            *end = 0;
            read_limits(*mount ? "cpu" : "", group, *mount ? "cpu.cfs_quota_us" : "cpu.max", limits);
            if (*mount) read_limits("cpu", group, "cpu.cfs_period_us", limits + 1);
            if (limits[0] > 0 && limits[1] > 0 && limits[0] / limits[1] < cores)
                cores = limits[0] / limits[1];
        }
    }
    if (groups) fclose(groups);
    return cores > 1 ? cores : 1;
}

#ifdef __x86_64__
#include <cpuid.h>

// From 1 for any x86-64 CPU to 4 for one with AVX-512. The system must save the registers too.
static int os_cpu_level(void) {
    unsigned unused, basic, extended = 0, newer = 0, saved = 0;
    __get_cpuid(1, &unused, &unused, &basic, &unused);
    __get_cpuid(0x80000001, &unused, &unused, &extended, &unused);
    __get_cpuid_count(7, 0, &unused, &newer, &unused, &unused);
    if (basic & bit_OSXSAVE) __asm__("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
#define HAS(word, bits) ((word & (bits)) == (bits))
    if (!HAS(basic, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B) ||
        !HAS(extended, bit_LAHF_LM))
        return 1;
    if (!HAS(basic, bit_AVX | bit_FMA | bit_F16C | bit_MOVBE) || !HAS(extended, bit_LZCNT) ||
        !HAS(newer, bit_AVX2 | bit_BMI | bit_BMI2) || !HAS(saved, 0x6))
        return 2;
    if (!HAS(newer, bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL) ||
        !HAS(saved, 0xe0))
        return 3;
    return 4;
}
#else
static int os_cpu_level(void) { return 1; }
#endif
