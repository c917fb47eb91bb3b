// Uses every form of NVTX's ranges and names, through NVIDIA's own headers.

#include <sys/syscall.h>
#include <unistd.h>

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExtCuda.h>
#include <nvtx3/nvToolsExtCudaRt.h>

#include <nvtx3/nvtx3.hpp>
#include <thread>

struct library {
    static constexpr char const *name = "library";
};

static const char PTX[] = ".version 7.8\n.target sm_80\n.visible .entry work() { ret; }\n";
static CUfunction work;

static void launch() {
    if (cuLaunchKernel(work, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr)) _exit(1);
}

static nvtxEventAttributes_t named(const char *text) {
    nvtxEventAttributes_t event{};
    event.version = NVTX_VERSION, event.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
    event.messageType = NVTX_MESSAGE_TYPE_ASCII, event.message.ascii = text;
    return event;
}

static void name_resource(int type, uint64_t identifier, const char *name) {
    nvtxResourceAttributes_t resource{};
    resource.version = NVTX_VERSION, resource.size = NVTX_RESOURCE_ATTRIB_STRUCT_SIZE;
    resource.identifierType = type, resource.identifier.ullValue = identifier;
    resource.messageType = NVTX_MESSAGE_TYPE_REGISTERED, resource.message.registered = nvtxDomainRegisterStringA(nullptr, name);
    nvtxDomainResourceDestroy(nvtxDomainResourceCreate(nullptr, &resource));
}

int main() {
    CUcontext context;
    CUmodule module;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) || cuModuleLoadData(&module, PTX) ||
        cuModuleGetFunction(&work, module, "work"))
        return 1;
    nvtxNameOsThreadA(syscall(SYS_gettid), "trainer");

    nvtxEventAttributes_t event = named("push ex");
    nvtxRangePushA("outer");
    launch();
    nvtxRangePushW(L"wide \u00e9");
    launch(), launch();
    nvtxRangePop();
    nvtxRangePushEx(&event), nvtxRangePop();
    {
        nvtx3::scoped_range_in<library> range{nvtx3::registered_string_in<library>{"registered"}};
        // This closes "outer", since each domain has its own stack.
        nvtxRangePop();
        launch();
    }
    nvtxRangePop();

    nvtxDomainHandle_t domain = nvtxDomainCreateW(L"wide domain");
    event = named("start ex");
    nvtxRangeId_t ids[] = {nvtxRangeStartA("start"), nvtxRangeStartW(L"start wide"), nvtxRangeStartEx(&event)};
    event.messageType = NVTX_MESSAGE_TYPE_REGISTERED, event.message.registered = nvtxDomainRegisterStringW(domain, L"start in domain");
    nvtxRangeId_t in_domain = nvtxDomainRangeStartEx(domain, &event);
    std::thread([&] {
        nvtxNameOsThreadW(syscall(SYS_gettid), L"ender");
        for (auto id : ids) nvtxRangeEnd(id);
        nvtxDomainRangeEnd(domain, in_domain);
        nvtxMarkA("mark");
    }).join();
    std::thread([] { name_resource(NVTX_RESOURCE_TYPE_GENERIC_THREAD_NATIVE, syscall(SYS_gettid), "resource"), nvtxMarkW(L"mark wide"); }).join();
    event = named("mark ex"), nvtxMarkEx(&event);
    event = named("mark in domain"), nvtxDomainMarkEx(domain, &event);

    CUstream streams[6];
    for (auto &stream : streams)
        if (cuStreamCreate(&stream, 0) || cuLaunchKernel(work, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr)) return 1;
    nvtxNameCuStreamA(streams[0], "s0"), nvtxNameCuStreamW(streams[1], L"s1");
    nvtxNameCudaStreamA(streams[2], "s2"), nvtxNameCudaStreamW(streams[3], L"s3");
    name_resource(NVTX_RESOURCE_TYPE_CUDA_STREAM, reinterpret_cast<uint64_t>(streams[4]), "s4");
    name_resource(NVTX_RESOURCE_TYPE_CUDART_STREAM, reinterpret_cast<uint64_t>(streams[5]), "s5");
    return cuCtxSynchronize();
}
