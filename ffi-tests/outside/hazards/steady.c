/* A program whose only hazard is where it runs. Usage: steady [COMMAND], which the shell runs between its rounds. */
#include "hazard.h"

int main(int argc, char **argv) {
    start_cuda();
    for (int i = 0; i < 10; i++) {
        work(6000), gputapFlush();
        if (i > 0 && argc > 1) OK(system(argv[1]));
    }
    return finish();
}
