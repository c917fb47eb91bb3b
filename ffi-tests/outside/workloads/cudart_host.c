/* Initializes NVIDIA's runtime library, then searches its data for the driver functions that it was handed. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

int cudaGetDeviceCount(int *count);

struct search {
    void *wanted;
    int found;
};

static int search_object(struct dl_phdr_info *object, size_t size, void *data) {
    (void)size;
    struct search *search = data;
    if (object->dlpi_name[0] && !strstr(object->dlpi_name, "libcudart")) return 0;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W)) continue;
        void *start = (void *)(object->dlpi_addr + segment->p_vaddr);
        search->found |= memmem(start, segment->p_memsz, &search->wanted, sizeof search->wanted) != NULL;
    }
    return 0;
}

/* Prints the runtime's error, then for each export named in the arguments, where the pointer that it holds leads. */
int main(int argc, char **argv) {
    int count;
    printf("error %d\n", cudaGetDeviceCount(&count));
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    for (int i = 1; i < argc; i++) {
        struct search search = {dlsym(driver, argv[i]), 0};
        Dl_info owner;
        dl_iterate_phdr(search_object, &search);
        puts(search.found && dladdr(search.wanted, &owner) ? strrchr(owner.dli_fname, '/') + 1 : "not held");
    }
    return 0;
}
