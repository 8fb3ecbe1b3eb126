/* Laying out memory by liveness. The core makes every allocation, so these figures are exact. */
#include "plan/attempt.h"
#include "plan/pack.h"

/* Host buffers of a layer split get bytes of their own up to this total, so that one run's cut does
   not wait for another cut of the run before. */
static const uint64_t unshared_host_bytes = UINT64_C(1) << 30;

static bool is_op(const ty_work_op *op, ty_op kind) {
    return op->node != NULL && op->node->op == kind;
}

/* Devices fuse the rotations and cache updates of a decoding step into its attention, which they
   can do only if it does not write over their inputs. Those are a few rows, so they stay alive. */
static void keep_for_decoding(ty_attempt *attempt, uint32_t index) {
    const ty_work_op *attention = &attempt->ops[index];
    if (!is_op(attention, TY_OP_ATTENTION) || ty_node_input(attention->node, 0)->shape[2] != 1) {
        return;
    }
    for (uint32_t i = index; i-- > 0;) {
        const ty_work_op *op = &attempt->ops[i];
        if (op->place != attention->place ||
            !(is_op(op, TY_OP_ROTARY) || is_op(op, TY_OP_UPDATE))) {
            return;
        }
        for (uint32_t k = 0; k < op->read_count; k++) {
            attempt->storages[op->uses[k]].last = index;
        }
    }
}

void ty_measure_lives(ty_attempt *attempt) {
    for (uint32_t i = 0; i < attempt->storage_count; i++) {
        attempt->storages[i].first = TY_NONE;
        attempt->storages[i].last = 0;
    }
    for (uint32_t i = 0; i < attempt->op_count; i++) {
        ty_work_op *op = &attempt->ops[i];
        for (uint32_t k = 0; k < op->use_count; k++) {
            ty_work_storage *storage = &attempt->storages[op->uses[k]];
            storage->first = TY_MIN(storage->first, i);
            storage->last = i;
        }
        keep_for_decoding(attempt, i);
    }
}

static bool is_live_in_arena(const ty_work_storage *storage, uint32_t place) {
    return storage->public.kind == TY_STORAGE_ARENA && storage->public.place == place &&
           storage->first != TY_NONE;
}

uint64_t *ty_live_profile(ty_attempt *attempt, uint32_t place, uint64_t *out_peak) {
    uint64_t alignment = attempt->planner->sites[place].traits.alignment;
    uint64_t *live = TY_NEW(&attempt->work, uint64_t, attempt->op_count + 1);
    for (uint32_t i = 0; i < attempt->storage_count; i++) {
        const ty_work_storage *storage = &attempt->storages[i];
        if (is_live_in_arena(storage, place)) {
            live[storage->first] += ty_round_up(storage->public.bytes, alignment);
            live[storage->last + 1] -= ty_round_up(storage->public.bytes, alignment);
        }
    }
    *out_peak = live[0];
    for (uint32_t i = 1; i < attempt->op_count; i++) {
        live[i] += live[i - 1];
        *out_peak = TY_MAX(*out_peak, live[i]);
    }
    return live;
}

static uint64_t bytes_of_kind(const ty_attempt *attempt, uint32_t place, ty_storage_kind kind) {
    /* Weights share blocks, and each shard of state is an allocation. */
    uint64_t alignment =
        kind == TY_STORAGE_WEIGHT ? attempt->planner->sites[place].traits.alignment : 1;
    uint64_t total = 0;
    for (uint32_t i = 0; i < attempt->storage_count; i++) {
        const ty_storage *storage = &attempt->storages[i].public;
        if (storage->kind == kind && storage->place == place) {
            total += ty_round_up(storage->bytes, alignment);
        }
    }
    return total;
}

uint64_t ty_fixed_bytes(const ty_attempt *attempt, uint32_t place) {
    return bytes_of_kind(attempt, place, TY_STORAGE_WEIGHT) +
           bytes_of_kind(attempt, place, TY_STORAGE_STATE);
}

static ty_item *arena_items(ty_attempt *attempt, uint32_t place, uint32_t *out_count) {
    uint64_t alignment = attempt->planner->sites[place].traits.alignment;
    ty_item *items = NULL;
    *out_count = 0;
    for (uint32_t i = 0; i < attempt->storage_count; i++) {
        const ty_work_storage *storage = &attempt->storages[i];
        if (is_live_in_arena(storage, place)) {
            *TY_PUSH(&attempt->work, items, *out_count) = (ty_item){
                .bytes = ty_round_up(storage->public.bytes, alignment),
                .first = storage->first,
                .last = storage->last,
                .storage = i,
            };
        }
    }
    return items;
}

static void add_blocks(ty_attempt *attempt, uint32_t place, bool weights, const uint64_t *bytes,
                       uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        *TY_PUSH(&attempt->keep, attempt->plan.blocks, attempt->plan.block_count) =
            (ty_block){place, weights, bytes[i]};
        uint64_t *largest = &attempt->figures[place].largest_allocation;
        *largest = TY_MAX(*largest, bytes[i]);
    }
}

static uint64_t preferred_block(const ty_device_description *traits, uint64_t limit) {
    return traits->preferred_chunk != 0 ? TY_MIN(traits->preferred_chunk, limit) : limit;
}

static uint32_t fill_blocks(uint64_t block_limit, uint64_t alignment, const uint64_t *bytes,
                            uint32_t count, uint32_t *out_blocks, uint64_t *out_offsets,
                            uint64_t *out_block_bytes) {
    uint32_t block_count = 0;
    uint32_t shared = TY_NONE; /* the block that small items are filling */
    for (uint32_t i = 0; i < count; i++) {
        uint64_t size = ty_round_up(bytes[i], alignment);
        uint32_t block = shared;
        if (shared == TY_NONE ||
            size > block_limit - TY_MIN(out_block_bytes[shared], block_limit)) {
            block = block_count++;
            out_block_bytes[block] = 0;
            shared = size < block_limit ? block : shared;
        }
        out_blocks[i] = block;
        out_offsets[i] = out_block_bytes[block];
        out_block_bytes[block] += size;
    }
    return block_count;
}

uint32_t ty_plan_fill_blocks(const ty_core_device *device, const uint64_t *bytes, uint32_t count,
                             uint32_t *out_blocks, uint64_t *out_offsets,
                             uint64_t *out_block_bytes) {
    uint64_t limit = TY_UNLIMITED;
    uint64_t alignment = TY_HOST_ALIGNMENT;
    if (device != NULL) {
        const ty_device_description *traits = &device->description;
        limit =
            preferred_block(traits, traits->max_allocation != 0 ? traits->max_allocation : limit);
        alignment = traits->alignment;
    }
    return fill_blocks(limit, alignment, bytes, count, out_blocks, out_offsets, out_block_bytes);
}

static void lay_out_weights(ty_attempt *attempt, uint32_t place) {
    ty_plan *plan = &attempt->plan;
    const ty_site *site = &attempt->planner->sites[place];
    uint32_t *numbers = NULL;
    uint32_t count = 0;
    for (uint32_t i = 0; i < attempt->storage_count; i++) {
        const ty_storage *storage = &attempt->storages[i].public;
        if (storage->kind == TY_STORAGE_WEIGHT && storage->place == place) {
            *TY_PUSH(&attempt->work, numbers, count) = storage->index;
        }
    }
    uint64_t *bytes = TY_NEW(&attempt->work, uint64_t, count);
    uint32_t *blocks = TY_NEW(&attempt->work, uint32_t, count);
    uint64_t *offsets = TY_NEW(&attempt->work, uint64_t, count);
    uint64_t *block_bytes = TY_NEW(&attempt->work, uint64_t, count);
    for (uint32_t i = 0; i < count; i++) {
        bytes[i] = plan->weights[numbers[i]].bytes;
    }
    uint32_t block_count =
        fill_blocks(preferred_block(&site->traits, site->block_limit), site->traits.alignment,
                    bytes, count, blocks, offsets, block_bytes);
    for (uint32_t i = 0; i < count; i++) {
        plan->weights[numbers[i]].block = plan->block_count + blocks[i];
        plan->weights[numbers[i]].offset = offsets[i];
    }
    add_blocks(attempt, place, true, block_bytes, block_count);
}

/* The tightest layout of each place, kept for when the preferred one is no different or too big. */
typedef struct ty_tightest {
    ty_item *items;
    uint32_t count;
    ty_packed packed;
} ty_tightest;

void ty_measure_memory(ty_attempt *attempt) {
    const ty_planner *planner = attempt->planner;
    attempt->tightest = TY_NEW(&attempt->work, ty_tightest, planner->site_count);
    for (uint32_t place = 0; place < planner->site_count; place++) {
        ty_tightest *layout = &attempt->tightest[place];
        layout->items = arena_items(attempt, place, &layout->count);
        uint64_t unshared = 0;
        for (uint32_t i = 0; i < layout->count; i++) {
            unshared += layout->items[i].bytes;
            uint64_t *largest = &attempt->largest_activation[place];
            *largest = TY_MAX(*largest, layout->items[i].bytes);
        }
        if (place == TY_HOST && attempt->placement->rung->strategy == TY_STRATEGY_LAYER &&
            unshared <= unshared_host_bytes) {
            attempt->host_is_unshared = true;
            for (uint32_t i = 0; i < layout->count; i++) {
                layout->items[i].last = attempt->op_count;
            }
        }
        layout->packed = ty_pack(&attempt->work, layout->items, layout->count,
                                 planner->sites[place].block_limit);
        ty_plan_device *figures = &attempt->figures[place];
        figures->weight_bytes = bytes_of_kind(attempt, place, TY_STORAGE_WEIGHT);
        figures->state_bytes = bytes_of_kind(attempt, place, TY_STORAGE_STATE);
        figures->activation_bytes = layout->packed.total;
        figures->peak_bytes = figures->weight_bytes + figures->state_bytes + layout->packed.total +
                              attempt->squeezes[place].unshared;
    }
    for (uint32_t i = 0; i < attempt->op_count; i++) {
        const ty_work_op *op = &attempt->ops[i];
        attempt->figures[op->place].private_bytes += op->private_bytes;
        attempt->figures[op->place].peak_bytes += op->private_bytes;
    }
}

static void lay_out_arena(ty_attempt *attempt, uint32_t place) {
    const ty_site *site = &attempt->planner->sites[place];
    ty_plan_device *figures = &attempt->figures[place];
    ty_tightest layout = attempt->tightest[place];
    uint64_t fixed = figures->weight_bytes + figures->state_bytes + figures->private_bytes;
    uint64_t preferred = preferred_block(&site->traits, site->block_limit);
    if (preferred < site->block_limit && layout.packed.total > preferred) {
        ty_item *items = ty_arena_copy(&attempt->work, layout.items, layout.count, sizeof *items);
        ty_packed packed = ty_pack(&attempt->work, items, layout.count, preferred);
        if (fixed + packed.total <= site->budget) {
            layout = (ty_tightest){items, layout.count, packed};
        }
    }
    for (uint32_t i = 0; i < layout.count; i++) {
        ty_storage *storage = &attempt->storages[layout.items[i].storage].public;
        storage->index = attempt->plan.block_count + layout.items[i].block;
        storage->offset = layout.items[i].offset;
    }
    add_blocks(attempt, place, false, layout.packed.block_bytes, layout.packed.block_count);
    figures->activation_bytes = layout.packed.total;
    figures->peak_bytes = fixed + layout.packed.total;
}

void ty_lay_out_memory(ty_attempt *attempt) {
    for (uint32_t place = 0; place < attempt->planner->site_count; place++) {
        lay_out_weights(attempt, place);
        lay_out_arena(attempt, place);
    }
    for (uint32_t i = 0; i < attempt->storage_count; i++) {
        const ty_storage *storage = &attempt->storages[i].public;
        uint64_t *largest = &attempt->figures[storage->place].largest_allocation;
        *largest = storage->kind == TY_STORAGE_STATE ? TY_MAX(*largest, storage->bytes) : *largest;
    }
}
