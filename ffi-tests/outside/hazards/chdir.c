/* Changes its directory before its first call and after it, and removes the one that it is in. */
#include "hazard.h"

int main(void) {
    OK(mkdir("first", 0700) || chdir("first"));
    start_cuda(), work(100);
    OK(mkdir("second", 0700) || chdir("second") || rmdir("../second"));
    work(100);
    return finish();
}
