/* Launches from an exit handler, from a destructor, and after every destructor, gputap's included.
 * With an argument, those are its first calls. */
#include "hazard.h"

static void handler(void) { work(10), allocate_and_free(); }
__attribute__((destructor)) static void destructor(void) { work(10), allocate_and_free(); }

/* exit flushes the streams last of all. */
static ssize_t last_of_all(void *unused, const char *text, size_t length) {
    (void)unused, (void)text;
    work(10), allocate_and_free();
    dprintf(1, "launched %ld\n", launched);
    return (ssize_t)length;
}

int main(int argc, char **argv) {
    (void)argv;
    OK(atexit(handler));
    fputs("pending", fopencookie(NULL, "w", (cookie_io_functions_t){.write = last_of_all}));
    start_cuda();
    if (argc == 1) work(10);
    return OWN_STATUS;
}
