/* Preloaded, it stalls the filesystem for this process: while the file STALL_WHILE exists, the calls that STALL_CALL
 * names ("open" or "write") do not return for a file whose name has STALL_NAME in it. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void stall(const char *call, const char *name) {
    if (strcmp(call, getenv("STALL_CALL")) || !strstr(name, getenv("STALL_NAME"))) return;
    while (access(getenv("STALL_WHILE"), F_OK) == 0) usleep(1000);
}

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t offset) {
    char link[64], name[4096] = "";
    snprintf(link, sizeof link, "/proc/thread-self/fd/%d", file);
    if (readlink(link, name, sizeof name - 1) > 0) stall("write", name);
    return syscall(SYS_pwrite64, file, bytes, count, offset);
}

int openat(int folder, const char *name, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    stall("open", name);
    return (int)syscall(SYS_openat, folder, name, flags, mode);
}
