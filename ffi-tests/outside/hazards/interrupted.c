/* Works, says so, and waits for a signal. With an argument it catches the signal and works on. */
#include "hazard.h"

static long caught;

static void note(int number) { (void)number, ADD(caught, 1); }

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) signal(SIGINT, note), signal(SIGTERM, note);
    start_cuda(), work(1000);
    dprintf(1, "ready\n");
    AWAIT(LOAD(caught));
    work(1000);
    EXPECT(1, LOAD(caught));
    return finish();
}
