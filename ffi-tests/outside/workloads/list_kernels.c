/* Prints the kernels and the variable of an image of kernels.cu, loaded as a module and then as a library. */
#include "workload.h"

int main(int argc, char **argv) {
    static uint64_t image[1 << 17];
    FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
    CHECK(file && fread(image, 1, sizeof image - 1, file) && feof(file));
    use_device(0);
    const char *name;
    size_t offset, size;
    unsigned count;

    CUmodule module;
    CUfunction functions[8];
    OK(cuModuleLoadData(&module, image));
    OK(cuModuleGetFunctionCount(&count, module));
    OK(cuModuleEnumerateFunctions(functions, 8, module));
    for (unsigned i = 0; i < count; i++) {
        OK(cuFuncGetName(&name, functions[i]));
        printf("%s", name);
        for (size_t p = 0; !cuFuncGetParamInfo(functions[i], p, &offset, &size); p++) printf(" %zu+%zu", offset, size);
        puts("");
    }
    OK(cuModuleGetGlobal(NULL, &size, module, "counters"));
    printf("counters %zu\n", size);

    CUlibrary library;
    CUkernel kernels[8];
    OK(cuLibraryLoadFromFile(&library, argv[1], NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetKernelCount(&count, library));
    OK(cuLibraryEnumerateKernels(kernels, 8, library));
    for (unsigned i = 0; i < count; i++) {
        OK(cuKernelGetName(&name, kernels[i]));
        printf("%s", name);
        for (size_t p = 0; !cuKernelGetParamInfo(kernels[i], p, &offset, &size); p++) printf(" %zu+%zu", offset, size);
        puts("");
    }
    OK(cuLibraryGetGlobal(NULL, &size, library, "counters"));
    printf("counters %zu\n", size);
    return 0;
}
