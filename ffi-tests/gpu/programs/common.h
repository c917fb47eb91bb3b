/* What the C and CUDA programs share: checks, telling the runner a value, and choosing a scenario. */
#ifndef COMMON_H
#define COMMON_H

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OK(call) require_zero((int)(call), #call, __FILE__, __LINE__)

static inline void require_zero(int status, const char *text, const char *file, int line) {
    if (status != 0) {
        fprintf(stderr, "%s:%d: %s gave %d\n", file, line, text, status);
        exit(1);
    }
}

/* The runner collects these lines. A key that starts with "kernel:" or "calls:" says what the trace must hold. */
static inline void tell(const char *key, long long value) {
    printf("TELL {\"%s\": %lld}\n", key, value);
    fflush(stdout);
}

static inline void tell_digest(const void *data, size_t size) {
    uint64_t hash = 14695981039346656037ull;
    for (size_t i = 0; i < size; i++) hash = (hash ^ ((const unsigned char *)data)[i]) * 1099511628211ull;
    tell("digest", (long long)hash);
}

static inline void *symbol_in(const char *library, const char *name) {
    void *handle = dlopen(library, RTLD_NOW);
    void *symbol = handle ? dlsym(handle, name) : NULL;
    if (!symbol) {
        fprintf(stderr, "%s\n", dlerror());
        exit(1);
    }
    return symbol;
}

/* The program's second argument: a library that the scenario loads. */
static const char *library_path;

struct scenario {
    const char *name;
    void (*run)(void);
};
#define SCENARIO(function) {#function, function}
#define RUN_SCENARIO(argc, argv, all) run_scenario(argc, argv, all, sizeof(all) / sizeof(*(all)))

/* Runs the scenario that the first argument names. With none, lists them. */
static inline int run_scenario(int argc, char **argv, const struct scenario *all, size_t count) {
    library_path = argc > 2 ? argv[2] : NULL;
    for (size_t i = 0; i < count; i++) {
        if (argc < 2) {
            puts(all[i].name);
        } else if (!strcmp(argv[1], all[i].name)) {
            all[i].run();
            return 0;
        }
    }
    return argc < 2 ? 0 : 2;
}

#endif
