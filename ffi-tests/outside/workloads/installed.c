/* Calls the installed library, and prints the file that it was loaded from. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <gputap.h>
#include <stdio.h>

int main(void) {
    Dl_info found;
    if (gputapFlush() != 0 || !dladdr(dlsym(RTLD_DEFAULT, "gputapFlush"), &found)) return 1;
    puts(found.dli_fname);
    return 0;
}
