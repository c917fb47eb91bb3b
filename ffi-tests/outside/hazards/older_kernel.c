/* Runs a command as a kernel before 5.9 would, without close_range. Docker's filter refuses unshare besides.
 * Usage: older_kernel plain|docker COMMAND... */
#include "hazard.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static void refuse(unsigned call, unsigned error) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, (&(struct sock_fprog){4, steps})));
}

int main(int argc, char **argv) {
    CHECK(argc > 2);
    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    refuse(SYS_close_range, ENOSYS);
    if (!strcmp(argv[1], "docker")) refuse(SYS_unshare, EPERM);
    return execv(argv[2], argv + 2);
}
