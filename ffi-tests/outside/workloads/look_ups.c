/* Prints what dlsym answers in the cases that a wrapper of it tends to break. With -DLIBRARY it is a library that
 * does so from behind RTLD_LOCAL, where the caller's address matters. Usage: look_ups LIBRARY */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

static void show(const char *what, void *found) { printf("%s: %d, error %d\n", what, !!found, !!dlerror()); }

#ifdef LIBRARY
int only_here(void) { return 0; }

void look(void) {
    show("own symbol by default", dlsym(RTLD_DEFAULT, "only_here"));
    show("own symbol by next", dlsym(RTLD_NEXT, "only_here"));
    show("libc by next", dlsym(RTLD_NEXT, "puts"));
}
#else
int main(int argc, char **argv) {
    void *library = dlopen(argv[argc - 1], RTLD_NOW | RTLD_LOCAL);
    ((void (*)(void))dlsym(library, "look"))();
    show("local symbol from outside", dlsym(RTLD_DEFAULT, "only_here"));
    show("no driver by default", dlsym(RTLD_DEFAULT, "cuLaunchKernel"));
    show("no driver by next", dlsym(RTLD_NEXT, "cuLaunchKernel"));
    show("no driver in the program", dlsym(dlopen(NULL, RTLD_NOW), "cuLaunchKernel"));
    show("no driver in a library", dlsym(library, "cuLaunchKernel"));
    show("no CUPTI", dlsym(RTLD_DEFAULT, "cuptiSubscribe"));
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL);
    show("driver by default", dlsym(RTLD_DEFAULT, "cuLaunchKernel"));
    show("driver by handle", dlsym(driver, "cuLaunchKernel"));
    show("a longer name", dlsym(driver, "cuLaunchKernelTwice"));
    show("the same twice", (void *)(long)(dlsym(driver, "cuMemFree_v2") == dlsym(driver, "cuMemFree_v2")));
    return 0;
}
#endif
