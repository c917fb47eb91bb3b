// What every harness shares: checks that exit on failure, and the library's functions, linked or loaded.

#ifndef CHECK_H
#define CHECK_H

#include <dlfcn.h>
#include <gputap.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static inline void *symbol(const char *library, const char *name) {
    void *handle = dlopen(library, RTLD_NOW), *found = handle ? dlsym(handle, name) : NULL;
    if (!found) {
        fprintf(stderr, "%s\n", dlerror());
        exit(1);
    }
    return found;
}

#ifdef GPUTAP_DLOPEN
#define ADDRESS(name) ((__typeof__(&name))symbol("libgputap.so", #name))
#else
#define ADDRESS(name) (&name)
#endif

// exports.h, which main.rs makes from gputap.h, defines each function's name as EXPORT of it. A call thus takes the
// way that is being tested, and says on stdout that it happened.
#define EXPORT(name)                                                                 \
    ({                                                                               \
        static int said;                                                             \
        if (!__atomic_exchange_n(&said, 1, __ATOMIC_RELAXED)) puts("called " #name); \
        ADDRESS(name);                                                               \
    })
#ifndef __cplusplus
#include "exports.h"
#endif

static inline void expect(bool holds, const char *text, const char *got, const char *file, int line) {
    if (holds) return;
    fprintf(stderr, "%s:%d: failed: %s (got %s)\n", file, line, text, got);
    exit(1);
}

static inline void expect_equal(long long got, long long wanted, const char *text, const char *file, int line) {
    char number[24];
    snprintf(number, sizeof number, "%lld", got);
    expect(got == wanted, text, number, file, line);
}

static inline void expect_text(const char *got, const char *wanted, bool whole, const char *file, int line) {
    expect(whole ? !strcmp(got, wanted) : strstr(got, wanted) != NULL, wanted, got, file, line);
}

#define CHECK(condition) expect(condition, #condition, "false", __FILE__, __LINE__)
#define EQUAL(got, wanted) expect_equal((long long)(got), (long long)(wanted), #got " == " #wanted, __FILE__, __LINE__)
#define TEXT(got, wanted) expect_text(got, wanted, true, __FILE__, __LINE__)
#define CONTAINS(got, wanted) expect_text(got, wanted, false, __FILE__, __LINE__)
#define OK(call) expect_equal(call, 0, #call, __FILE__, __LINE__)
// The call must give GPUTAP_ERROR_<error>, with these words in its message.
#define FAILS(error, call, words) \
    (expect_equal(call, GPUTAP_ERROR_##error, #call, __FILE__, __LINE__), CONTAINS(gputapLastError(), words))

// The address of a struct with its size and these fields set.
#define NEW(Type, ...) (&(Type){.struct_size = sizeof(Type), __VA_ARGS__})
#define UNUSED __attribute__((unused))

// A journal is a string of words that callbacks add to. HEARD compares it and empties it.
enum { JOURNAL_BYTES = 1024 };
static inline void note(char *journal, const char *word) {
    size_t used = strlen(journal);
    snprintf(journal + used, JOURNAL_BYTES - used, "%s%s", used ? " " : "", word);
}
#define HEARD(journal, words) (TEXT(journal, words), (journal)[0] = 0)

static inline uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static inline pthread_t spawn(void *(*work)(void *), void *argument) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, work, argument));
    return thread;
}

#endif
