/* A driver inlines all of a shader before it drops what the specialisation constants rule out. For
   a software driver that is most of the time that compiling takes, so it is done here first. */
#ifndef VULKAN_PRUNING_H
#define VULKAN_PRUNING_H

#include "shader_code.h"

/* A copy of the code in which no branch leads to what these constants rule out.
   The caller frees it. NULL if there is no memory. */
uint32_t *vk_prune(const vk_shader_code *code, const uint32_t *constants, uint32_t count,
                   size_t *out_bytes);

#endif
