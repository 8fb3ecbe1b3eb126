/* The code objects that the build compiled from plugins/gpu/kernels, one for each target. */
#include "calls.h"
#include "target_list.h"

#define EMBED(target)                                                                              \
    __asm__(".pushsection .rodata\n"                                                               \
            ".balign 4096\n"                                                                       \
            ".hidden hip_code_" #target "\n"                                                       \
            ".global hip_code_" #target "\n"                                                       \
            "hip_code_" #target ": .incbin \"" HIP_CODE_FOLDER "/" #target ".hsaco\"\n"            \
            ".popsection");                                                                        \
    extern const char hip_code_##target[];
HIP_TARGETS(EMBED)

#define LIST(target) {#target, hip_code_##target},
const hip_code_object hip_code_objects[] = {HIP_TARGETS(LIST){NULL, NULL}};
