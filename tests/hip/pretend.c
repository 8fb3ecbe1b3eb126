#include "pretend.h"

#include "amd/call.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The 64 bytes that the symbol NAME.kd names. */
typedef struct kernel_descriptor {
    uint32_t shared_bytes, private_bytes, parameter_bytes;
    uint8_t other[44];
    uint16_t properties;
} kernel_descriptor;

enum { WAVE_32 = 1 << 10, DYNAMIC_STACK = 1 << 11, CODE_OBJECT_4 = 2 };

typedef bool (*symbol_test)(const Elf64_Sym *symbol, const char *name, const char *text);

typedef struct known_target {
    const char *name;
    uint32_t machine; /* in the ELF header's flags */
    const char *matrix_suffix;
} known_target;

static const known_target targets[] = {
    {"gfx90a", 0x3f, "_mfma"},    {"gfx942", 0x4c, "_mfma"},    {"gfx1030", 0x36, ""},
    {"gfx1100", 0x41, "_wmma11"}, {"gfx1201", 0x4e, "_wmma12"}, {NULL, 0, ""},
};

const char *pretend_target(void) {
    const char *target = getenv("PRETEND_TARGET");
    return target != NULL ? target : "gfx90a";
}

static const known_target *own_target(void) {
    const known_target *target = targets;
    while (target->name != NULL && strcmp(target->name, pretend_target()) != 0) {
        target++;
    }
    return target;
}

/* The bytes of the first symbol that passes a test, or NULL. */
static const void *find_symbol(const char *image, symbol_test passes, const char *text) {
    const Elf64_Ehdr *header = (const void *)image;
    const Elf64_Shdr *sections = (const void *)(image + header->e_shoff);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        const Elf64_Sym *symbols = (const void *)(image + table->sh_offset);
        const char *names = image + sections[table->sh_link].sh_offset;
        size_t count = table->sh_type == SHT_SYMTAB ? table->sh_size / sizeof *symbols : 0;
        for (const Elf64_Sym *symbol = symbols; symbol < symbols + count; symbol++) {
            if (passes(symbol, names + symbol->st_name, text)) {
                const Elf64_Shdr *home = &sections[symbol->st_shndx];
                return image + home->sh_offset + symbol->st_value - home->sh_addr;
            }
        }
    }
    return NULL;
}

static bool is_named(const Elf64_Sym *symbol, const char *name, const char *wanted) {
    return symbol->st_shndx != SHN_UNDEF && strcmp(name, wanted) == 0;
}

/* A function that was meant to be inlined would look for the kernel's parameters at address 0, and
   nothing supplies one that is undefined. */
static bool is_stray(const Elf64_Sym *symbol, const char *name, const char *unused) {
    (void)unused;
    bool is_function = ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && strncmp(name, "_Z", 2) == 0;
    return (symbol->st_shndx == SHN_UNDEF && name[0] != '\0') ||
           (is_function && strstr(name, "run_floats") == NULL &&
            strstr(name, "run_element") == NULL && strstr(name, "apply_to_reals") == NULL);
}

bool pretend_accepts(const void *image) {
    const Elf64_Ehdr *header = image;
    return memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 && header->e_type == ET_DYN &&
           header->e_machine == EM_AMDGPU && header->e_ident[EI_ABIVERSION] == CODE_OBJECT_4 &&
           (header->e_flags & 0xff) == own_target()->machine &&
           find_symbol(image, is_stray, NULL) == NULL;
}

bool pretend_find_kernel(const void *image, const char *name, pretend_kernel *out_kernel) {
    char symbol[64];
    snprintf(symbol, sizeof symbol, "%s.kd", name);
    const kernel_descriptor *descriptor = find_symbol(image, is_named, symbol);
    if (descriptor == NULL || (descriptor->properties & DYNAMIC_STACK) != 0) {
        return false;
    }
    *out_kernel = (pretend_kernel){.shared_bytes = descriptor->shared_bytes,
                                   .private_bytes = descriptor->private_bytes,
                                   .parameter_bytes = descriptor->parameter_bytes,
                                   .lanes = (descriptor->properties & WAVE_32) != 0 ? 32 : 64};
    snprintf(out_kernel->emulated_name, sizeof out_kernel->emulated_name, "%s%s", name,
             strncmp(name, "wave_", 5) == 0 ? own_target()->matrix_suffix : "");
    return true;
}

/* Private memory as large as a call means that the compiler has copied the arguments there. */
bool pretend_can_launch(const pretend_kernel *kernel, const hipKernelNodeParams *launch) {
    uint64_t threads = (uint64_t)launch->gridDim.x * launch->blockDim.x;
    return threads > 0 && threads <= UINT32_MAX && launch->blockDim.x <= 1024 &&
           kernel->shared_bytes + launch->sharedMemBytes <= PRETEND_SHARED_BYTES &&
           kernel->private_bytes < sizeof(amd_call) && kernel->parameter_bytes <= 4096 &&
           launch->kernelParams != NULL && launch->extra == NULL;
}
