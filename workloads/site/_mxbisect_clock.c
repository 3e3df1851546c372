/* What _mxbisect_clock.py does, for any other program: preloaded, it makes the clocks wait for the
 * GPU, and writes the same lines to $MXBISECT_CLOCKS. It needs none of CUDA's files to compile. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int mxbisect_stands_back; /* set by _mxbisect_clock.py, which knows the script's lines */
static int (*synchronize)(void), record = -1;
static __thread int is_inside;
static __thread double last;

struct look { ElfW(Addr) caller; int has_driver, is_plumbing; };

static struct timespec read_clock(clockid_t which) {
  struct timespec time = {0, 0};
  syscall(SYS_clock_gettime, which, &time);
  return time;
}

static double now(void) {
  struct timespec time = read_clock(CLOCK_MONOTONIC);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

/* NVIDIA's libraries and allocators read clocks while they hold locks that a wait would need. */
static int look_at(struct dl_phdr_info *object, size_t size, void *data) {
  struct look *look = data;
  const char *name = strrchr(object->dlpi_name, '/');
  int at;
  if (!name) return 0;
  look->has_driver |= !strncmp(name, "/libcuda.so", 11);
  for (at = 0; at < object->dlpi_phnum; at++) {
    const ElfW(Phdr) *part = &object->dlpi_phdr[at];
    if (part->p_type == PT_LOAD && look->caller - object->dlpi_addr - part->p_vaddr < part->p_memsz)
      look->is_plumbing = !strncmp(name, "/libcu", 6) || !strncmp(name, "/libnv", 6) ||
                          !strncmp(name, "/libnccl", 8) || strstr(name, "malloc");
  }
  return 0;
}

static void wait_and_record(void) {
  double began, ended;
  if (!synchronize) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    const char *path = getenv("MXBISECT_CLOCKS");
    if (!driver || !path) return;
    record = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    synchronize = (int (*)(void))dlsym(driver, "cuCtxSynchronize");
  }
  began = now();
  if (!synchronize || synchronize()) return; /* this thread has no context */
  ended = now();
  /* Whole numbers, since the program may have set a locale. */
  dprintf(record, "%.0f\t%.0f\tthe GPU\tcudaDeviceSynchronize()\tin %s\n", (ended - began) * 1e9,
          (ended - (last ? last : began)) * 1e9, program_invocation_short_name);
}

static void before_reading(void *caller) {
  struct look look = {(ElfW(Addr))caller, 0, 0};
  int error = errno;
  if (is_inside || mxbisect_stands_back) return;
  is_inside = 1;
  dl_iterate_phdr(look_at, &look);
  if (!look.is_plumbing) {
    if (look.has_driver) wait_and_record();
    last = now();
  }
  is_inside = 0;
  errno = error;
}

int clock_gettime(clockid_t which, struct timespec *time) {
  if (which != CLOCK_MONOTONIC_COARSE && which != CLOCK_REALTIME_COARSE)
    before_reading(__builtin_return_address(0));
  return syscall(SYS_clock_gettime, which, time);
}

/* Under another name in C, since its prototype differs between versions of glibc. */
int time_of_day(void *time, void *zone) __asm__("gettimeofday");
int time_of_day(void *time, void *zone) {
  before_reading(__builtin_return_address(0));
  return syscall(SYS_gettimeofday, time, zone);
}

int timespec_get(struct timespec *time, int base) {
  before_reading(__builtin_return_address(0));
  *time = read_clock(CLOCK_REALTIME);
  return base;
}

clock_t clock(void) {
  struct timespec time;
  before_reading(__builtin_return_address(0));
  time = read_clock(CLOCK_PROCESS_CPUTIME_ID);
  return time.tv_sec * CLOCKS_PER_SEC + time.tv_nsec / (1000000000 / CLOCKS_PER_SEC);
}
