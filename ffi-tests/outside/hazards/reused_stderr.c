/* Has a file of its own under the number 2 at the moment when gputap has something to say. */
#include "hazard.h"

int main(void) {
    OK(close(2));
    EXPECT(2, open("data", O_RDWR | O_CREAT, 0600));
    start_cuda(), work(10);
    return finish();
}
