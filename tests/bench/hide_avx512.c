/* Hides AVX-512 and AMX from the libraries that a process loads afterwards. Linux makes CPUID fault
   in the calling thread and those that it starts, and the handler answers in its place. */
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static const unsigned char CPUID[] = {0x0f, 0xa2};

static int allow_cpuid(int allowed) {
    return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed) == 0;
}

static void answer(int number, siginfo_t *fault, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    const void *instruction;
    memcpy(&instruction, &registers[REG_RIP], sizeof instruction);
    if (fault->si_code != SI_KERNEL || memcmp(instruction, CPUID, sizeof CPUID) != 0) {
        (void)signal(number, SIG_DFL);
        return;
    }
    const unsigned leaf = (unsigned)registers[REG_RAX];
    const unsigned subleaf = (unsigned)registers[REG_RCX];
    unsigned eax;
    unsigned ebx;
    unsigned ecx;
    unsigned edx;
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, eax, ebx, ecx, edx);
    allow_cpuid(0);
    if (leaf == 7 && subleaf == 0) {
        ebx &= ~(unsigned)(bit_AVX512F | bit_AVX512DQ | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL);
        ecx &= ~(unsigned)(bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI);
        edx &= ~(15U << 22); /* AMX's three bits, and AVX512-FP16 among them */
    } else if (leaf == 7 && subleaf == 1) {
        eax &= ~(unsigned)bit_AVX512BF16;
    }
    registers[REG_RAX] = eax;
    registers[REG_RBX] = ebx;
    registers[REG_RCX] = ecx;
    registers[REG_RDX] = edx;
    registers[REG_RIP] += (greg_t)sizeof CPUID;
}

/* 0 if the processor or the kernel cannot trap CPUID. */
__attribute__((visibility("default"))) int hide_avx512(void) {
    const struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
    return sigaction(SIGSEGV, &action, NULL) == 0 && allow_cpuid(0);
}
