/* Runs of neighbouring nodes that are lowered together. */
#include "fusion.h"

#include <stdlib.h>
#include <string.h>

const ty_node *gpu_run_node(const gpu_run *run, uint32_t member) {
    uint32_t index = run->first + member;
    return index < run->partition->node_count ? run->partition->nodes[index].node : NULL;
}

uint32_t gpu_run_uses(const gpu_run *run, uint32_t tensor) {
    uint32_t uses = 0;
    for (uint32_t member = 0; member < run->count; member++) {
        const ty_node *node = gpu_run_node(run, member);
        for (uint32_t place = 0; place < node->input_count + node->output_count; place++) {
            uses += node->operands[place].tensor == tensor;
        }
    }
    return uses;
}

bool gpu_run_owns(const gpu_run *run, uint32_t tensor, uint32_t uses) {
    return (run->partition->tensors[tensor].flags & TY_TENSOR_INTERNAL) != 0 &&
           run->uses[tensor] == uses && gpu_run_uses(run, tensor) == uses;
}

/* Fixed slots may be parts of one buffer. */
static bool share_memory(const ty_partition *partition, uint32_t one, uint32_t other) {
    const ty_partition_tensor *pair[] = {&partition->tensors[one], &partition->tensors[other]};
    uint64_t starts[] = {pair[0]->offset, pair[1]->offset};
    bool together = pair[0]->slot == pair[1]->slot;
    if (pair[0]->slot < partition->fixed_slot_count &&
        pair[1]->slot < partition->fixed_slot_count) {
        const ty_address *slots = partition->fixed_slots;
        together = slots[pair[0]->slot].buffer == slots[pair[1]->slot].buffer;
        starts[0] += slots[pair[0]->slot].offset;
        starts[1] += slots[pair[1]->slot].offset;
    }
    return together && starts[0] < starts[1] + pair[1]->bytes &&
           starts[1] < starts[0] + pair[0]->bytes;
}

static bool is_unwritten(const gpu_run *run, uint32_t unwritten, uint32_t tensor) {
    for (uint32_t member = 0; member < run->count; member++) {
        if ((unwritten >> member & 1) != 0 &&
            ty_node_output(gpu_run_node(run, member), 0)->tensor == tensor) {
            return true;
        }
    }
    return false;
}

static bool is_apart(const gpu_run *run, uint32_t unwritten, uint32_t written) {
    for (uint32_t member = 0; member < run->count; member++) {
        const ty_node *node = gpu_run_node(run, member);
        for (uint32_t place = 0; place < node->input_count + node->output_count; place++) {
            uint32_t tensor = node->operands[place].tensor;
            if (tensor != written && share_memory(run->partition, tensor, written) &&
                !is_unwritten(run, unwritten, tensor)) {
                return false;
            }
        }
    }
    return true;
}

bool gpu_run_is_disjoint(const gpu_run *run, uint32_t unwritten) {
    bool disjoint = true;
    for (uint32_t member = 0; member < run->count; member++) {
        const ty_partition_node *entry = &run->partition->nodes[run->first + member];
        /* Of the fused kernels, only attention uses scratch. */
        bool uses_scratch = entry->scratch_tensor != 0 && entry->node->op == TY_OP_ATTENTION;
        disjoint = disjoint &&
                   ((unwritten >> member & 1) != 0 ||
                    is_apart(run, unwritten, ty_node_output(entry->node, 0)->tensor)) &&
                   (!uses_scratch || is_apart(run, unwritten, entry->scratch_tensor - 1));
    }
    return disjoint;
}

const gpu_request *gpu_trial_init(gpu_trial *trial, const gpu_target *target, const ty_node *node) {
    enum { ADDRESS_BITS = 44 };
    for (uint32_t place = 0; place < node->input_count + node->output_count; place++) {
        trial->addresses[place] = (uint64_t)node->operands[place].tensor << ADDRESS_BITS;
    }
    trial->request = (gpu_request){
        .target = target, .node = node, .bounds = node, .addresses = trial->addresses};
    return &trial->request;
}

ty_status gpu_fuse(const gpu_target *target, ty_partition *partition, uint8_t *out_spans,
                   ty_error *error) {
    uint32_t *uses = calloc(2 * (size_t)partition->tensor_count + 1, sizeof *uses);
    if (uses == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for %u tensors",
                       partition->tensor_count);
    }
    gpu_narrow_tensors(target, partition, uses + partition->tensor_count);
    for (uint32_t index = 0; index < partition->node_count; index++) {
        const ty_node *node = partition->nodes[index].node;
        for (uint32_t place = 0; place < node->input_count + node->output_count; place++) {
            uses[node->operands[place].tensor]++;
        }
    }
    memset(out_spans, 1, partition->node_count);
    for (uint32_t index = 0; index < partition->node_count; index += out_spans[index]) {
        gpu_run run = {target, partition, uses, index, 0};
        out_spans[index] =
            (uint8_t)gpu_most(gpu_most(gpu_match_products(run), gpu_match_decode(run)), 1);
    }
    free(uses);
    return TY_OK;
}

ty_status gpu_lower_fused(const gpu_request *requests, uint32_t count, ty_error *error) {
    if (count == 1) {
        return gpu_lower(requests, error);
    }
    return requests[count - 1].node->op == TY_OP_ATTENTION
               ? gpu_lower_decode(requests, count, error)
               : gpu_lower_products(requests, count, error);
}
