/* Makes its first calls from a constructor. With -DEARLY that is one which runs before gputap's own. */
#include "hazard.h"

static void construct(int argc, char **argv, char **environment) {
    /* This early, libc has not set it yet. */
    (void)argc, (void)argv, environ = environment;
    start_cuda(), work(10), allocate_and_free();
}

#ifdef EARLY
__attribute__((used, section(".preinit_array")))
#else
__attribute__((used, section(".init_array")))
#endif
static void (*const constructor)(int, char **, char **) = construct;

int main(void) { return work(10), finish(); }
