/* Running an attempt's passes, and what they share. */
#include "plan/attempt.h"

#include <stdarg.h>
#include <stdio.h>

void ty_abandon(ty_attempt *attempt, const char *format, ...) {
    char text[600];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    attempt->failure = ty_arena_printf(&attempt->planner->arena, "%s", text);
    longjmp(attempt->abandoned, 1);
}

void ty_abandon_node(ty_attempt *attempt, uint32_t node, uint32_t place, const char *reason) {
    /* What a device declines of a shard says nothing about the whole node. */
    attempt->rejected = attempt->placement->rung->strategy != TY_STRATEGY_TENSOR &&
                        attempt->placement->owners[node] == place &&
                        ty_reject(attempt->planner, node, place, reason);
    if (attempt->rejected && attempt->squeezes[place].activation_limit == TY_UNLIMITED) {
        ty_suspect_class(attempt->planner, node, place, reason);
    }
    ty_abandon(attempt, "%s: %s", attempt->planner->graph->nodes[node].name, reason);
}

ty_pieces ty_pieces_near(const ty_work_tensor *tensor, const ty_operand *window) {
    ty_pieces near = {tensor->pieces, tensor->pieces + tensor->piece_count};
    if (tensor->unordered || tensor->piece_count < 2) {
        return near;
    }
    int64_t begin = 0;
    int64_t end = 0;
    ty_operand_range(window, &begin, &end);
    for (const ty_piece *high = near.end; near.begin < high;) {
        const ty_piece *middle = near.begin + (high - near.begin) / 2;
        if (middle->box.end <= begin) {
            near.begin = middle + 1;
        } else {
            high = middle;
        }
    }
    const ty_piece *last = near.begin;
    while (last < near.end && last->box.begin < end) {
        last++;
    }
    return (ty_pieces){near.begin, last};
}

uint32_t ty_add_storage(ty_attempt *attempt, const char *name, uint32_t place, uint64_t bytes) {
    TY_PUSH(&attempt->work, attempt->storages, attempt->storage_count)->public =
        (ty_storage){.name = name, .kind = TY_STORAGE_ARENA, .place = place, .bytes = bytes};
    return attempt->storage_count - 1;
}

ty_work_op ty_transfer_op(ty_attempt *attempt, uint32_t source, uint32_t target, uint64_t bytes,
                          uint32_t origin) {
    const ty_planner *planner = attempt->planner;
    uint32_t from = attempt->storages[source].public.place;
    uint32_t to = attempt->storages[target].public.place;
    ty_step_kind kind = planner->sites[from].space == TY_HOST ? TY_STEP_UPLOAD
                        : planner->sites[to].space == TY_HOST ? TY_STEP_DOWNLOAD
                                                              : TY_STEP_PEER;
    return (ty_work_op){
        .kind = kind,
        .place = kind == TY_STEP_DOWNLOAD ? from : to,
        .origin = origin,
        .uses = ty_arena_copy(&attempt->work, (uint32_t[]){source, target}, 2, sizeof source),
        .read_count = 1,
        .use_count = 2,
        .bytes = bytes,
        .seconds = ty_transfer_seconds(planner, from, to, bytes),
    };
}

uint32_t ty_transfers_of(const ty_work_op *op, const ty_work_op **out_transfers) {
    *out_transfers = op->exchange != NULL ? op->exchange->copies : op;
    if (op->exchange != NULL) {
        return op->member == 0 ? op->exchange->copy_count : 0;
    }
    return op->node == NULL;
}

void ty_sort_ops(ty_attempt *attempt, uint32_t *ranks) {
    uint32_t count = attempt->op_count;
    bool sorted = true;
    for (uint32_t i = 1; sorted && i < count; i++) {
        sorted = ranks[i - 1] <= ranks[i];
    }
    if (sorted) {
        return;
    }
    uint32_t *next = TY_NEW(&attempt->work, uint32_t, (size_t)count + 3);
    for (uint32_t i = 0; i < count; i++) {
        next[ranks[i] + 1]++;
    }
    for (uint32_t rank = 0; rank <= count + 1; rank++) {
        next[rank + 1] += next[rank];
    }
    uint32_t *positions = ranks;
    for (uint32_t i = 0; i < count; i++) {
        positions[i] = next[ranks[i]]++;
    }
    for (uint32_t i = 0; i < count; i++) {
        while (positions[i] != i) {
            uint32_t there = positions[i];
            ty_work_op displaced = attempt->ops[there];
            attempt->ops[there] = attempt->ops[i];
            attempt->ops[i] = displaced;
            positions[i] = positions[there];
            positions[there] = there;
        }
    }
}

bool ty_attempt_run(ty_attempt *attempt) {
    attempt->work.escape = &attempt->planner->out_of_memory;
    attempt->keep.escape = &attempt->planner->out_of_memory;
    if (setjmp(attempt->abandoned) != 0) {
        return false;
    }
    attempt->figures = TY_NEW(&attempt->work, ty_plan_device, attempt->planner->site_count);
    attempt->largest_activation = TY_NEW(&attempt->work, uint64_t, attempt->planner->site_count);
    ty_lower_graph(attempt);
    ty_realise(attempt);
    ty_order(attempt);
    ty_offload(attempt);
    ty_prefetch(attempt);
    ty_assign_lanes(attempt);
    ty_measure_memory(attempt);
    return true;
}

static void renumber_uses(const ty_work_op *op, const uint32_t *numbers) {
    for (uint32_t k = 0; k < op->use_count; k++) {
        op->uses[k] = numbers[op->uses[k]];
    }
    for (uint32_t i = 0; op->exchange != NULL && op->member == 0 && i < op->exchange->copy_count;
         i++) {
        renumber_uses(&op->exchange->copies[i], numbers);
    }
}

/* Those that no op uses are chunks that nothing reads, or shards of the caller's that the graph
 * ignores. */
static void drop_unused_storages(ty_attempt *attempt) {
    uint32_t *numbers = TY_NEW(&attempt->work, uint32_t, attempt->storage_count);
    uint32_t count = 0;
    for (uint32_t i = 0; i < attempt->storage_count; i++) {
        ty_storage_kind kind = attempt->storages[i].public.kind;
        if (attempt->storages[i].first != TY_NONE || kind == TY_STORAGE_WEIGHT ||
            kind == TY_STORAGE_STATE) {
            numbers[i] = count;
            attempt->storages[count++] = attempt->storages[i];
        }
    }
    for (uint32_t i = 0; count < attempt->storage_count && i < attempt->op_count; i++) {
        renumber_uses(&attempt->ops[i], numbers);
    }
    attempt->storage_count = count;
}

void ty_attempt_finish(ty_attempt *attempt) {
    ty_lay_out_memory(attempt);
    drop_unused_storages(attempt);
    ty_make_steps(attempt);
    ty_hand_over_private_memory(attempt);
    ty_summarise(attempt);
}

void ty_attempt_clear(ty_attempt *attempt) {
    ty_planner *planner = attempt->planner;
    ty_arena_release(&attempt->work);
    ty_arena_release(&attempt->keep);
    memset(attempt, 0, sizeof *attempt);
    attempt->planner = planner;
}
