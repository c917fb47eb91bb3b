/* One thread rewrites the environment all the time, so whoever else reads it may follow a pointer to freed memory.
 * That seldom crashes, so this program's own getenv also fails it for any read. Usage: setenv [FOLDER] */
#include "hazard.h"

static long rewriting, done;

char *getenv(const char *name) {
    /* The simulator stands for NVIDIA's libraries here, and what they read is their affair. */
    if (LOAD(rewriting)) {
        Dl_info reader;
        CHECK(dladdr(__builtin_return_address(0), &reader));
        if (!strstr(reader.dli_fname, "/libcu")) fprintf(stderr, "%s read %s\n", reader.dli_fname, name);
        return NULL;
    }
    size_t length = strlen(name);
    for (char **entry = environ; entry && *entry; entry++)
        if (!strncmp(*entry, name, length) && (*entry)[length] == '=') return *entry + length + 1;
    return NULL;
}

static void *rewrite(void *unused) {
    char name[32];
    ADD(rewriting, 1);
    for (int i = 0; !LOAD(done); i++) {
        snprintf(name, sizeof name, "VARIABLE_%d", i % 500);
        OK(i / 500 % 2 ? unsetenv(name) : setenv(name, "value", 1));
        OK(setenv("GPUTAP_OUTPUT", "elsewhere", 1));
    }
    return unused;
}

int main(int argc, char **argv) {
    start_cuda();
    pthread_t thread = start_thread(rewrite, NULL, 0);
    AWAIT(LOAD(rewriting));
    if (argc > 1) OK(gputapStartRecording(SIZED(GputapRecordingOptions, .output = argv[1])));
    for (int i = 0; i < 100; i++) work(10), allocate_and_free();
    OK(cuCtxSynchronize() || gputapFlush());
    ADD(done, 1);
    join(thread);
    return finish();
}
