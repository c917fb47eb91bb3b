/* Calls that the real NCCL answers with no GPU. The process cannot open a socket. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <nccl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "workload.h"

#ifdef BY_DLOPEN
#define NCCL(name) ((__typeof__(&name))dlsym(dlopen("libnccl.so.2", RTLD_NOW), #name))
#else
#define NCCL(name) name
#endif
#define SHOW(name, ...) printf(#name " %d\n", NCCL(name)(__VA_ARGS__))

static void forbid_sockets(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {4, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) exit(77);
}

int main(void) {
    forbid_sockets();
    ncclComm_t made;
    SHOW(ncclAllReduce, NULL, NULL, 1000, ncclBfloat16, ncclMax, NULL, NULL);
    SHOW(ncclBcast, NULL, 7, ncclInt64, 3, NULL, NULL);
    SHOW(ncclGroupStart, );
    SHOW(ncclSend, NULL, 5, ncclFloat32, 2, NULL, NULL);
    SHOW(ncclGroupEnd, );
    SHOW(ncclCommSplit, NULL, 0, 0, &made, NULL);
    SHOW(ncclCommDestroy, NULL);
    return 0;
}
