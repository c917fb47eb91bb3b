/* One rank of a job: `ranks JOB RANK SIZE STEP...`. A step is a word and up to two numbers, such as `send:1024:3`.
 * NCCL is linked, or with -DBY_DLOPEN looked up, or with -DUNSEEN called past the hooks, as when it is linked statically. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <nccl.h>
#include <signal.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "workload.h"

#if defined BY_DLOPEN
#define NCCL(name) ((__typeof__(&nccl##name))dlsym(dlopen("libnccl.so.2", RTLD_NOW), "nccl" #name))
#elif defined UNSEEN
#define NCCL(name) pnccl##name
#else
#define NCCL(name) nccl##name
#endif

static ncclUniqueId id;
static int rank, size, made, chosen;
static ncclComm_t comms[64];
static CUstream streams[4], stream;
static CUfunction gemm, idle;
static CUgraphExec graph;
static ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
static ncclResult_t expected;

#define STEP(word) if (!strcmp(name, word))
#define ACCEPTED(call) EXPECT(expected, accepted(call))
#define COMM comms[chosen]

static ncclResult_t accepted(ncclResult_t result) { return result == ncclInProgress ? ncclSuccess : result; }

static void await_communicators(void) {
    for (int i = 0; i < made; i++) {
        ncclResult_t state = ncclInProgress;
        for (; state == ncclInProgress; usleep(1000)) {
            ncclComm_t comm = __atomic_load_n(&comms[i], __ATOMIC_ACQUIRE);
            if (comm) OK(NCCL(CommGetAsyncError)(comm, &state));
        }
    }
}

/* As a container's filter may. */
static void refuse_process_vm_readv(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, (&(struct sock_fprog){4, steps})));
}

static void use_up_descriptors(void) {
    OK(setrlimit(RLIMIT_NOFILE, (&(struct rlimit){64, 64})));
    while (dup(0) >= 0) continue;
}

static void step(const char *name, long n, int other) {
    /* Communicators are numbered in the order in which they are asked for. */
    STEP("init") return ACCEPTED(NCCL(CommInitRank)(&comms[made++], size, id, rank));
    STEP("initconfig") return ACCEPTED(NCCL(CommInitRankConfig)(&comms[made++], size, id, rank, &config));
    STEP("initscalable") return ACCEPTED(NCCL(CommInitRankScalable)(&comms[made++], size, rank, 1, &id, &config));
    STEP("initall") return made += n, ACCEPTED(NCCL(CommInitAll)(&comms[made - n], n, NULL));
    STEP("split") return ACCEPTED(NCCL(CommSplit)(COMM, n, other, &comms[made++], NULL));
    STEP("nonblocking") return (void)(config.blocking = 0);
    STEP("await") return await_communicators();
    STEP("use") return (void)(chosen = n);
    STEP("destroy") return ACCEPTED(NCCL(CommDestroy)(COMM));
    STEP("destroylast") return ACCEPTED(NCCL(CommDestroy)(comms[--made]));
    STEP("destroynull") return ACCEPTED(NCCL(CommDestroy)(NULL));
    STEP("abort") return ACCEPTED(NCCL(CommAbort)(COMM));
    STEP("expect") return (void)(expected = n);

    STEP("group") return ACCEPTED(NCCL(GroupStart)());
    STEP("endgroup") return ACCEPTED(NCCL(GroupEnd)());
    STEP("dropgroup") return ACCEPTED(NCCL(GroupSimulateEnd)(NULL));
    STEP("allreduce") return ACCEPTED(NCCL(AllReduce)(NULL, NULL, n, ncclFloat32, other, COMM, stream));
    STEP("broadcast") return ACCEPTED(NCCL(Broadcast)(NULL, NULL, n, ncclUint8, other, COMM, stream));
    STEP("reduce") return ACCEPTED(NCCL(Reduce)(NULL, NULL, n, ncclFloat64, ncclMax, other, COMM, stream));
    STEP("allgather") return ACCEPTED(NCCL(AllGather)(NULL, NULL, n, ncclBfloat16, COMM, stream));
    STEP("reducescatter") return ACCEPTED(NCCL(ReduceScatter)(NULL, NULL, n, ncclFloat16, ncclAvg, COMM, stream));
    STEP("alltoall") return ACCEPTED(NCCL(AlltoAll)(NULL, NULL, n, ncclInt32, COMM, stream));
    STEP("gather") return ACCEPTED(NCCL(Gather)(NULL, NULL, n, ncclInt64, other, COMM, stream));
    STEP("scatter") return ACCEPTED(NCCL(Scatter)(NULL, NULL, n, ncclInt8, other, COMM, stream));
    STEP("send") return ACCEPTED(NCCL(Send)(NULL, n, ncclFloat32, other, COMM, stream));
    STEP("recv") return ACCEPTED(NCCL(Recv)(NULL, n, ncclFloat32, other, COMM, stream));

    /* GPUTAP_SIM_KERNEL_NS says how long these two kernels take. */
    STEP("gemm") return OK(launch(gemm, stream));
    STEP("idle") return OK(launch(idle, stream));
    STEP("stream") return (void)(stream = streams[n]);
    STEP("sync") return OK(cuStreamSynchronize(stream));
    STEP("syncall") return OK(cuCtxSynchronize());
    STEP("pending") return FAILS(NOT_READY, cuStreamQuery(stream));
    STEP("capture") return OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    STEP("replay") return OK(cuGraphLaunch(graph, stream));
    STEP("endcapture") {
        CUgraph captured;
        OK(cuStreamEndCapture(stream, &captured));
        return OK(cuGraphInstantiate(&graph, captured, 0));
    }

    STEP("sandbox") return refuse_process_vm_readv();
    STEP("nofiles") return use_up_descriptors();
    STEP("sleep") return (void)usleep(n * 1000);
    STEP("say") return (void)dprintf(1, "%ld\n", n);
    STEP("listen") return (void)getchar();
    STEP("freeze") return (void)raise(SIGSTOP);
    STEP("die") return (void)raise(SIGKILL);
    STEP("stall") for (;;) pause();
    fprintf(stderr, "no such step: %s\n", name);
    exit(2);
}

int main(int argc, char **argv) {
    CHECK(argc >= 4);
    strncpy(id.internal, argv[1], sizeof id.internal - 1);
    rank = atoi(argv[2]), size = atoi(argv[3]), config.commName = "world";
    use_device(0);
    gemm = load_kernel(GEMM), idle = load_kernel(IDLE);
    for (int i = 4; i--;) stream = streams[i] = new_stream(CU_STREAM_NON_BLOCKING);

    /* `loop:N ... next` repeats N times, or for ever with no N. Loops do not nest. */
    long left = 0;
    for (int at = 4, loop = 0; at < argc; at++) {
        char name[32] = "";
        long n = 0;
        int other = 0;
        sscanf(argv[at], "%31[a-z]:%ld:%d", name, &n, &other);
        STEP("loop") loop = at, left = n;
        else STEP("next") at = --left ? loop : at;
        else step(name, n, other);
    }
    return 0;
}
