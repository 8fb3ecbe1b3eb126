/* Turns a node into commands. It is lowered again whenever an address or a scalar that it depends
   on changes, so nothing stale can be launched. */
#include "executable.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct step_builder {
    ty_device *device;
    gpu_step *step;
    bool is_bound; /* false while addresses or extents are made up */
    uint32_t count;
} step_builder;

static ty_status add_command(void *context, const gpu_launch *launch, ty_error *error) {
    step_builder *builder = context;
    ty_device *device = builder->device;
    gpu_step *step = builder->step;
    if (builder->count == step->capacity) {
        gpu_command *commands = realloc(step->commands, (step->capacity + 1) * sizeof *commands);
        if (commands == NULL) {
            return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a launch");
        }
        memset(&commands[step->capacity++], 0, sizeof *commands);
        step->commands = commands;
    }
    gpu_command command;
    memset(&command, 0, sizeof command);
    TY_TRY(gpu_find_function(device, &launch->kernel, &command.function, error));
    command.blocks = (uint32_t)launch->blocks;
    command.first_block = (uint32_t)launch->first_block;
    command.threads = launch->threads;
    command.shared_bytes = launch->shared_bytes;
    command.cluster = launch->cluster > 1 ? launch->cluster : 1;
    command.arguments = launch->arguments;
    command.words = launch->words;
    for (uint32_t index = 0; builder->is_bound && index < launch->tile_count; index++) {
        TY_TRY(device->vendor->encode_tiles(device, &launch->tiles[index],
                                            &command.arguments.descriptors[index], error));
    }
    /* Padding that differs costs only a needless update. */
    unsigned char *kept = (unsigned char *)&step->commands[builder->count++];
    if (memcmp(kept, (unsigned char *)&command, sizeof command) != 0) {
        memcpy(kept, &command, sizeof command);
        step->is_stale = true;
    }
    return TY_OK;
}

uint64_t gpu_step_scratch(const ty_partition *partition, uint32_t index) {
    uint32_t tensor = partition->nodes[index].scratch_tensor;
    return tensor != 0 ? partition->tensors[tensor - 1].bytes : 0;
}

uint64_t gpu_shaping_scalars(const ty_node *node) {
    uint64_t scalars = 0;
    if (node->op == TY_OP_UPDATE && node->attributes.update.scalar != 0) {
        scalars = gpu_scalar_bit(node->attributes.update.scalar - 1);
    }
    for (uint32_t index = 0; index < node->input_count + node->output_count; index++) {
        const ty_operand *operand = &node->operands[index];
        for (uint32_t axis = 0; axis < operand->rank; axis++) {
            if (operand->extent_scalar[axis] != 0) {
                scalars |= gpu_scalar_bit(operand->extent_scalar[axis] - 1U);
            }
        }
    }
    return scalars;
}

ty_status gpu_lower_step(ty_device *device, ty_executable *executable, uint32_t index,
                         bool is_running, ty_error *error) {
    const ty_partition *partition = executable->partition;
    gpu_step *step = &executable->steps[index];
    bool is_fixed = !step->uses_free_slots && step->shaping_scalars == 0;
    step_builder builder = {device, step, is_running || is_fixed, 0};
    gpu_request requests[GPU_MOST_FUSED];
    ty_draft resolved[GPU_MOST_FUSED];
    step->scalar_use = (gpu_scalar_use){0};
    for (uint32_t member = 0; member < step->span; member++) {
        const ty_node *node = partition->nodes[index + member].node;
        const uint64_t *addresses = step[member].addresses;
        requests[member] = (gpu_request){
            .target = &device->target,
            .node = node,
            .bounds = node,
            .addresses = addresses,
            .device_scalars = executable->device_scalars,
            .scalar_use = &step->scalar_use,
            .choice = step->choice,
            .choice_count = &step->choice_count,
            .scratch = addresses[node->input_count + node->output_count],
            .scratch_bytes = gpu_step_scratch(partition, index + member),
            .emit = add_command,
            .context = &builder,
        };
        if (is_running && step->shaping_scalars != 0) {
            ty_draft_resolve(&resolved[member], node, executable->scalars);
            requests[member].node = &resolved[member].node;
            requests[member].scalars = executable->scalars;
        }
    }
    ty_status status = step->fft != NULL ? gpu_lower_fft_scale(requests, error)
                                         : gpu_lower_fused(requests, step->span, error);
    step->is_stale = step->is_stale || step->count != builder.count;
    step->count = builder.count;
    step->is_bound = status == TY_OK && builder.is_bound;
    executable->chunks[step->chunk].is_stale |= step->is_stale;
    executable->reads_scalars |= step->scalar_use.reads;
    if (status != TY_OK) {
        ty_error_prefix(error, "%s", partition->nodes[index].node->name);
    }
    return status;
}

bool gpu_step_outlasts(const gpu_step *step, uint64_t changed, const int64_t *scalars) {
    const gpu_scalar_use *use = &step->scalar_use;
    int64_t value = scalars[use->range.scalar];
    return (step->shaping_scalars & ~use->served & changed) == 0 &&
           (use->range.most == 0 || (use->range.least <= value && value <= use->range.most));
}

ty_status gpu_locate_step(ty_executable *executable, uint32_t index, ty_error *error) {
    const ty_partition *partition = executable->partition;
    const ty_partition_node *entry = &partition->nodes[index];
    gpu_step *step = &executable->steps[index];
    gpu_step *leader = &executable->steps[step->leader];
    uint32_t operands = entry->node->input_count + entry->node->output_count;
    for (uint32_t place = 0; place < operands + (entry->scratch_tensor != 0); place++) {
        const ty_partition_tensor *tensor =
            &partition->tensors[place < operands ? entry->node->operands[place].tensor
                                                 : entry->scratch_tensor - 1];
        uint64_t slot = executable->slots[tensor->slot];
        uint64_t address = slot != 0 ? slot + tensor->offset : 0;
        if (address % GPU_ALIGNMENT != 0) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "%s: a tensor starts %" PRIu64
                           " bytes past the device's alignment of %d",
                           entry->node->name, address % GPU_ALIGNMENT, GPU_ALIGNMENT);
        }
        leader->uses_free_slots |= tensor->slot >= partition->fixed_slot_count;
        step->uses_free_slots |= tensor->slot >= partition->fixed_slot_count;
        if (step->addresses[place] != address) {
            step->addresses[place] = address;
            leader->is_bound = false;
            executable->chunks[step->chunk].is_bound = false;
        }
    }
    return TY_OK;
}

ty_status gpu_load_steps(ty_device *device, gpu_step *begin, gpu_step *end, ty_error *error) {
    gpu_function *wanted = NULL;
    for (gpu_step *step = begin; step < end; step++) {
        for (uint32_t index = 0; step->is_stale && index < step->count; index++) {
            gpu_want_function(&wanted, step->commands[index].function);
        }
    }
    TY_TRY(gpu_load_functions(device, wanted, error));
    for (gpu_step *step = begin; step < end; step++) {
        for (uint32_t index = 0; step->is_stale && index < step->count; index++) {
            const gpu_command *command = &step->commands[index];
            TY_TRY(gpu_allow_shared(device, command->function, command->shared_bytes, error));
        }
    }
    return TY_OK;
}
