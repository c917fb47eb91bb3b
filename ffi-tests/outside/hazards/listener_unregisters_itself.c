/* Listeners that unregister themselves while four threads call them. */
#include "hazard.h"

enum { LISTENERS = 50, THREADS = 4 };
static struct listener {
    GputapHandle handle;
    long heard, inside, destroyed;
} all[LISTENERS];

static void on_launch(void *data, const GputapLaunch *seen) {
    struct listener *self = data;
    (void)seen, ADD(self->inside, 1);
    EXPECT(0, LOAD(self->destroyed));
    if (ADD(self->heard, 1) == 1 + 40 * (self - all)) OK(gputapUnregisterTraceListener(self->handle)), sched_yield();
    ADD(self->inside, -1);
}

static void destroy(void *data) {
    struct listener *self = data;
    EXPECT(0, LOAD(self->inside));
    ADD(self->destroyed, 1);
}

static void *run(void *unused) { return work(1000), unused; }

int main(void) {
    pthread_t threads[THREADS];
    start_cuda();
    for (struct listener *one = all; one < all + LISTENERS; one++)
        OK(gputapRegisterTraceListener(
            SIZED(GputapTraceListener, .user_data = one, .launch_submit = on_launch, .destroy = destroy), &one->handle));
    for (int i = 0; i < THREADS; i++) threads[i] = start_thread(run, NULL, 0);
    for (int i = 0; i < THREADS; i++) join(threads[i]);
    for (int i = 0; i < LISTENERS; i++) EXPECT(1, all[i].destroyed);
    return finish();
}
