/* Makes its first calls on a small stack, a thread's or a fiber's, and makes that size the default for new threads.
 * A listener has the kernel's deeply nested name demangled. Usage: small_stacks thread|fiber KIB */
#include "hazard.h"

#include <ucontext.h>

static size_t bytes;
static char *fiber_stack;
static long heard;

static void hear(void *unused, const GputapLaunch *seen) { (void)unused, heard += !strncmp(seen->kernel_name, "f(a<a<", 6); }
static void calls(void) { work(100), allocate_and_free(), OK(cuCtxSynchronize() || gputapFlush()); }
static void *on_the_threads(void *unused) { return calls(), unused; }

static void *on_a_fibers(void *unused) {
    ucontext_t fiber, back;
    OK(getcontext(&fiber));
    fiber.uc_stack = (stack_t){.ss_sp = fiber_stack, .ss_size = bytes}, fiber.uc_link = &back;
    makecontext(&fiber, calls, 0);
    OK(swapcontext(&back, &fiber));
    return unused;
}

static void load_nested_kernel(void) {
    char name[512] = "_Z1f", ptx[1024];
    for (int i = 0; i < 81; i++) strcat(name, i < 40 ? "1aI" : i == 40 ? "i" : "E");
    snprintf(ptx, sizeof ptx, ".version 7.8\n.target sm_80\n.visible .entry %s() { ret; }\n", name);
    CUmodule module;
    OK(cuModuleLoadData(&module, ptx) || cuModuleGetFunction(&gemm, module, name));
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    bytes = (size_t)atoi(argv[2]) << 10;
    /* Below it lies a guard, and below that the stack of the thread that will run it. */
    fiber_stack = (char *)mmap(NULL, bytes + (1 << 20), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + (1 << 20);
    OK(mprotect(fiber_stack, bytes, PROT_READ | PROT_WRITE));
    pthread_attr_t small;
    OK(pthread_attr_init(&small) || pthread_attr_setstacksize(&small, 16 << 10) || pthread_setattr_default_np(&small));
    start_cuda(), load_nested_kernel();
    OK(gputapRegisterTraceListener(SIZED(GputapTraceListener, .launch_submit = hear), NULL));
    join(strcmp(argv[1], "fiber") ? start_thread(on_the_threads, NULL, bytes) : start_thread(on_a_fibers, NULL, 8 << 20));
    EXPECT(launched, heard);
    return finish();
}
