/* Preloaded, it stands between gputap's writer and the filesystem.

   DIE_AT=N           kills the process at the Nth moment, counted from the start of the first rename. There is one
                      before and after each change to a file, and one in the middle of each write.
   DIE_AT_TRUNCATE=1  kills it instead of making a file shorter.
   REFUSE_RENAMES=N   fails the first N renames.
   WRITEBACK_LOG=PATH makes every file seem to be on NFS, and logs the length of each whose writeback is started. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static long moments = -1;

static long setting(const char *name) { return getenv(name) ? atol(getenv(name)) : 0; }

static int is_time(void) { return moments >= 0 && ++moments == setting("DIE_AT"); }

static void moment(void) {
    if (is_time()) kill(getpid(), SIGKILL);
}

int rename(const char *from, const char *to) {
    static long renames;
    if (++renames <= setting("REFUSE_RENAMES")) return errno = EPERM, -1;
    if (moments < 0) moments = 0;
    moment();
    int result = REAL(rename)(from, to);
    moment();
    return result;
}

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t offset) {
    moment();
    if (is_time() && REAL(pwrite64)(file, bytes, count / 2, offset) >= 0) kill(getpid(), SIGKILL);
    ssize_t result = REAL(pwrite64)(file, bytes, count, offset);
    moment();
    return result;
}

int ftruncate64(int file, off64_t length) {
    if (setting("DIE_AT_TRUNCATE")) kill(getpid(), SIGKILL);
    return REAL(ftruncate64)(file, length);
}

int fstatfs(int file, struct statfs *about) {
    int result = REAL(fstatfs)(file, about);
    if (getenv("WRITEBACK_LOG")) about->f_type = 0x6969;
    return result;
}

int sync_file_range(int file, off64_t offset, off64_t count, unsigned flags) {
    struct stat about;
    FILE *log = getenv("WRITEBACK_LOG") ? fopen(getenv("WRITEBACK_LOG"), "a") : NULL;
    if (log && fstat(file, &about) == 0) fprintf(log, "%lld\n", (long long)about.st_size);
    if (log) fclose(log);
    return REAL(sync_file_range)(file, offset, count, flags);
}
