/* A daemon: it closes every descriptor and gives the numbers, 0 to 2 included, to files of its own, which nobody else
 * may write to or close. It does so again and again while the recording starts, and once more later.
 * With an argument it leaves the start alone. */
#include "hazard.h"

#include <limits.h>
#include <malloc.h>

enum { FILES = 16 };
static long started;

static void reuse_every_number(void) {
    char name[16], text[16] = "";
    for (int number = 0; number < 256; number++) close(number);
    for (int number = 0; number < FILES; number++) {
        snprintf(name, sizeof name, "own-%d", number);
        int file = open(name, O_RDWR | O_CREAT, 0600);
        EXPECT(number, file);
        if (read(file, text, sizeof text) == 0) CHECK(write(file, "mine\n", 5) == 5);
    }
}

static void *first_work(void *unused) { return work(1000), ADD(started, 1), unused; }

int main(int argc, char **argv) {
    (void)argv;
    /* The first time that glibc trims any thread's heap, it opens a file in /proc, which would take a number. */
    CHECK(mallopt(M_TRIM_THRESHOLD, INT_MAX));
    int output = fcntl(1, F_DUPFD, 256);
    start_cuda();
    reuse_every_number();
    pthread_t thread = start_thread(first_work, NULL, 0);
    while (argc == 1 && !LOAD(started)) reuse_every_number();
    join(thread);
    OK(gputapFlush());
    reuse_every_number();
    work(1000);
    OK(gputapFlush());
    for (int number = 0; number < FILES; number++) EXPECT(5, lseek(number, 0, SEEK_CUR));
    if (argc == 1) EXPECT(FILES, dup(0));
    EXPECT(1, dup2(output, 1));
    return finish();
}
