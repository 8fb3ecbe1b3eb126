#include "machine.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { EAX, EBX, ECX, EDX };

/* A bit of the extended features, for those that older compilers have no name for. */
static bool has_feature(unsigned subleaf, int word, int bit) {
    unsigned words[4] = {0};
    return __get_cpuid_count(7, subleaf, &words[EAX], &words[EBX], &words[ECX], &words[EDX]) &&
           (words[word] >> bit & 1);
}

/* Linux gives the tile registers only to a process that asks. It refuses if it is older than 5.16,
   or if a thread's alternate signal stack could not hold them. */
static bool enable_amx(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    const bool tiles = has_feature(0, EDX, 24) && has_feature(0, EDX, 22);
    const bool converts_bf16 = has_feature(1, EAX, 5);
    return tiles && converts_bf16 && syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}

static const cpu_kernels *extended_kernels(cpu_isa isa) {
    __builtin_cpu_init();
    /* Every processor with AVX2 and FMA also has F16C. */
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
    switch (isa) {
    case CPU_ISA_AVX2:
        return avx2 ? &cpu_kernels_avx2 : NULL;
    case CPU_ISA_AVX2_VNNI:
        return avx2 && has_feature(1, EAX, 4) ? &cpu_kernels_vnni_avx2 : NULL;
    case CPU_ISA_AVX512:
        return avx512 ? &cpu_kernels_avx512 : NULL;
    case CPU_ISA_AVX512_VNNI:
        return vnni ? &cpu_kernels_vnni_avx512 : NULL;
    case CPU_ISA_AMX:
        return vnni && enable_amx() ? &cpu_kernels_amx_avx512 : NULL;
    default:
        return NULL;
    }
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

static const cpu_kernels *extended_kernels(cpu_isa isa) {
    if (isa == CPU_ISA_NEON_DOT && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)) {
        return &cpu_kernels_dot_neon;
    }
    return isa == CPU_ISA_NEON ? &cpu_kernels_neon : NULL;
}
#else
static const cpu_kernels *extended_kernels(cpu_isa isa) {
    (void)isa;
    return NULL;
}
#endif

const cpu_kernels *cpu_machine_kernels(cpu_isa isa) {
    if (isa > CPU_ISA_PORTABLE) {
        return extended_kernels(isa);
    }
    for (cpu_isa best = CPU_ISA_COUNT - 1; isa == CPU_ISA_AUTO && best > CPU_ISA_PORTABLE; best--) {
        const cpu_kernels *kernels = extended_kernels(best);
        if (kernels) {
            return kernels;
        }
    }
#if defined(__aarch64__)
    return &cpu_kernels_neon; /* which every such processor has */
#else
    return &cpu_kernels_portable;
#endif
}

/* Copies the rest of the first line that holds `key`, less the blanks and colon that follow it. */
static bool read_field(const char *path, const char *key, char *value, size_t capacity) {
    FILE *file = fopen(path, "re");
    if (!file) {
        return false;
    }
    char line[1024];
    const char *found = NULL;
    while (!found && fgets(line, sizeof line, file)) {
        found = strstr(line, key);
    }
    (void)fclose(file);
    if (found) {
        found += strlen(key);
        found += strspn(found, " \t:");
        (void)snprintf(value, capacity, "%.*s", (int)strcspn(found, "\n"), found);
    }
    return found != NULL;
}

/* 0 if there is no such number. */
static uint64_t read_number(const char *folder, const char *name, const char *key) {
    char path[PATH_MAX];
    char value[32];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    if (length >= (int)sizeof path || !read_field(path, key, value, sizeof value)) {
        return 0;
    }
    return strtoull(value, NULL, 10);
}

cpu_processor cpu_machine_processor(void) {
    cpu_processor processor = {.name = "CPU", .hertz = 2.5e9};
    (void)read_field("/proc/cpuinfo", "model name", processor.name, sizeof processor.name);
    uint64_t kilohertz = read_number("/sys/devices/system/cpu/cpu0/cpufreq", "base_frequency", "");
    if (kilohertz == 0) {
        kilohertz = read_number("/proc", "cpuinfo", "cpu MHz") * 1000;
    }
    /* An idle core reports far less than it runs at under load. */
    if (kilohertz >= 2000000) {
        processor.hertz = (double)kilohertz * 1e3;
    }
    return processor;
}

/* Where one version of cgroups keeps its memory figures. */
typedef struct cgroup_files {
    const char *membership; /* the key in /proc/self/cgroup */
    const char *root;
    const char *limit;
    const char *usage;
    const char *reclaimable; /* the key in memory.stat */
} cgroup_files;

static const cgroup_files cgroup_versions[] = {
    {"0::", "/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "total_inactive_file"},
};

static void lower(uint64_t *figure, uint64_t limit) {
    if (*figure == 0 || limit < *figure) {
        *figure = limit;
    }
}

/* A limit may be set on the process's own group or on any above it. */
static void apply_cgroup(const cgroup_files *files, uint64_t *total, uint64_t *available) {
    char group[1024];
    if (!read_field("/proc/self/cgroup", files->membership, group, sizeof group)) {
        return;
    }
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        char folder[sizeof group + 64];
        (void)snprintf(folder, sizeof folder, "%s%s", files->root, group);
        uint64_t limit = read_number(folder, files->limit, "");
        if (limit == 0) {
            continue;
        }
        uint64_t usage = read_number(folder, files->usage, "");
        uint64_t reclaimable = read_number(folder, "memory.stat", files->reclaimable);
        uint64_t used = usage > reclaimable ? usage - reclaimable : 0;
        lower(total, limit);
        lower(available, limit > used ? limit - used : 1);
    }
}

void cpu_machine_memory(uint64_t *out_total, uint64_t *out_available) {
    *out_total = read_number("/proc", "meminfo", "MemTotal") * 1024;
    *out_available = read_number("/proc", "meminfo", "MemAvailable") * 1024;
    for (size_t version = 0; version < TY_COUNT(cgroup_versions); version++) {
        apply_cgroup(&cgroup_versions[version], out_total, out_available);
    }
}
