/* The check of a peer link: a direct copy, compared through the host.

   It uses the memory that one of the plan's own copies will use, so that it adds nothing to a
   device's peak. Memory is taken on loan only in place of a placeholder, of a tensor that the
   caller may still be using, or of a source that is not the session's to write and holds nothing
   but zeros, which a broken link can deliver too. */
#include "run/link.h"
#include "run/weights.h"

enum { CHECK_BYTES = 64 << 10 };

typedef struct link_end {
    ty_queue *queue;
    ty_address address;
    bool spare;     /* its contents do not matter */
    bool writable;  /* they do, but can be put back */
    bool old_state; /* from before this attempt */
    bool disturbed; /* `kept` has yet to be put back */
    uint8_t *kept;  /* CHECK_BYTES */
    ty_memory loan;
} link_end;

typedef struct check {
    ty_preparation *attempt;
    link_end source;
    link_end target;
    uint64_t bytes;
    uint8_t *sent; /* CHECK_BYTES each */
    uint8_t *received;
} check;

static ty_status borrow(const check *now, link_end *end, ty_error *error) {
    TY_TRY(
        ty_preparation_allocate(now->attempt, end->queue->driver, now->bytes, &end->loan, error));
    end->address = (ty_address){end->loan.buffer, 0};
    end->spare = true;
    return TY_OK;
}

/* NULL unless the call has real memory there. An output's shape has not been checked yet. */
static ty_buffer *buffer_in_call(const ty_call *call, ty_location location, uint64_t bytes) {
    const ty_tensor *tensor = NULL;
    if (location.port < call->input_count) {
        tensor = call->inputs[location.port];
    } else if (call->outputs != NULL) {
        tensor = call->outputs[location.port - call->input_count];
    }
    bool fits = tensor != NULL &&
                location.address.offset + bytes <= ty_tensor_shard_bytes(tensor, location.shard);
    return fits ? tensor->buffers[location.shard] : NULL;
}

static ty_status find_end(const check *now, uint32_t storage_number, uint64_t offset, link_end *end,
                          ty_error *error) {
    const ty_storage *storage = &now->attempt->prepared->plan->storages[storage_number];
    ty_location location = ty_preparation_locate(now->attempt, storage_number);
    location.address.offset += offset;
    end->queue = ty_preparation_queue(now->attempt, storage->place);
    end->spare = storage->kind == TY_STORAGE_ARENA ||
                 (storage->kind == TY_STORAGE_WEIGHT &&
                  !now->attempt->prepared->weight_blocks[storage->index]->loaded);
    end->writable = storage->kind == TY_STORAGE_STATE || storage->kind == TY_STORAGE_OUTPUT;
    end->old_state = storage->kind == TY_STORAGE_STATE;
    for (uint32_t i = 0; i < now->attempt->new_state_count; i++) {
        end->old_state &= now->attempt->new_states[i].number != storage->index;
    }
    end->address = location.address;
    if (location.port != TY_NONE && now->attempt->session->holds_tensors) {
        end->address.buffer = buffer_in_call(now->attempt->call, location, now->bytes);
    }
    return end->address.buffer != NULL ? TY_OK : borrow(now, end, error);
}

static ty_status put(const check *now, const link_end *end, uint8_t *data, ty_error *error) {
    return ty_queue_copy_now(end->queue, TY_COPY_TO_DEVICE, data, end->address, now->bytes, error);
}

static ty_status get(const check *now, const link_end *end, uint8_t *data, ty_error *error) {
    return ty_queue_copy_now(end->queue, TY_COPY_TO_HOST, data, end->address, now->bytes, error);
}

static ty_status overwrite(const check *now, link_end *end, uint8_t *data, ty_error *error) {
    if (!end->spare) {
        TY_TRY(get(now, end, end->kept, error));
        end->disturbed = true;
    }
    return put(now, end, data, error);
}

static ty_status put_back(const check *now, link_end *end, ty_error *error) {
    if (end->disturbed) {
        TY_TRY(put(now, end, end->kept, error));
        end->disturbed = false;
    }
    return TY_OK;
}

static ty_status fill_source(check *now, ty_error *error) {
    if (!now->source.spare && !now->source.writable) {
        TY_TRY(get(now, &now->source, now->sent, error));
        for (uint64_t i = 0; i < now->bytes; i++) {
            if (now->sent[i] != 0) {
                return TY_OK;
            }
        }
        TY_TRY(borrow(now, &now->source, error));
    }
    for (uint64_t i = 0; i < now->bytes; i++) {
        now->sent[i] = (uint8_t)(((i + 1) * 0x9e3779b97f4a7c15U) >> 56);
    }
    return overwrite(now, &now->source, now->sent, error);
}

/* The target starts as the complement of what is sent, so a copy that does nothing fails too. */
static ty_status try_link(check *now, const ty_planned_copy *copy, ty_error *error) {
    link_end *target = &now->target;
    TY_TRY(find_end(now, copy->source, copy->source_offset, &now->source, error));
    TY_TRY(find_end(now, copy->target, copy->target_offset, &now->target, error));
    TY_TRY(fill_source(now, error));
    for (uint64_t i = 0; i < now->bytes; i++) {
        now->received[i] = (uint8_t)~now->sent[i];
    }
    TY_TRY(overwrite(now, target, now->received, error));
    uint64_t ticket = 0;
    TY_TRY(ty_queue_copy_peer(target->queue, target->address, now->source.queue->driver,
                              now->source.address, now->bytes, &ticket, error));
    TY_TRY(ty_queue_sync(target->queue, ticket, TY_FOREVER, error));
    TY_TRY(get(now, target, now->received, error));
    TY_TRY(put_back(now, &now->source, error));
    return put_back(now, target, error);
}

static const ty_core_device *device_of(const ty_plan *plan, uint32_t storage) {
    const ty_core_device *device = plan->places[plan->storages[storage].place].device;
    return ty_driver_of(device)->host_memory ? NULL : device;
}

/* Of the copies over the same link as `first`: the longest from the arena, or else the longest. */
static const ty_planned_copy *best_copy(const ty_plan *plan, const ty_planned_copy *first) {
    const ty_planned_copy *best = first;
    for (const ty_planned_copy *copy = first; copy < plan->copies + plan->copy_count; copy++) {
        if (plan->storages[copy->source].place != plan->storages[first->source].place ||
            plan->storages[copy->target].place != plan->storages[first->target].place) {
            continue;
        }
        bool spare = plan->storages[copy->source].kind == TY_STORAGE_ARENA;
        bool best_spare = plan->storages[best->source].kind == TY_STORAGE_ARENA;
        if (spare != best_spare ? spare : copy->bytes > best->bytes) {
            best = copy;
        }
    }
    return best;
}

static ty_status check_link(ty_preparation *attempt, const ty_planned_copy *copy, uint8_t *space,
                            ty_error *error) {
    check now = {
        .attempt = attempt,
        .bytes = copy->bytes < CHECK_BYTES ? copy->bytes : CHECK_BYTES,
        .sent = space,
        .received = space + CHECK_BYTES,
        .source.kept = space + 2 * CHECK_BYTES,
        .target.kept = space + 3 * CHECK_BYTES,
    };
    ty_status status = try_link(&now, copy, error);
    ty_memory_release(&now.source.loan);
    ty_memory_release(&now.target.loan);
    if (status != TY_OK) {
        attempt->session->executor.state_spoiled |=
            (now.source.old_state && now.source.disturbed) ||
            (now.target.old_state && now.target.disturbed);
        return status;
    }
    const ty_driver *source = now.source.queue->driver;
    const ty_driver *target = now.target.queue->driver;
    bool sound = memcmp(now.sent, now.received, (size_t)now.bytes) == 0;
    if (!sound) {
        ty_context_log(attempt->session->context, TY_LOG_WARNING,
                       "a direct copy from %s to %s delivered wrong bytes, so such copies will go "
                       "through the host",
                       source->name, target->name);
    }
    return ty_link_record(source->device, target->device, sound, error);
}

/* Goes on past a faulty link, so that one more round of planning avoids them all. */
ty_status ty_preparation_check_links(ty_preparation *attempt, ty_error *error) {
    const ty_plan *plan = attempt->prepared->plan;
    uint8_t *space = NULL;
    ty_status status = TY_OK;
    for (uint32_t i = 0; i < plan->copy_count; i++) {
        const ty_planned_copy *copy = &plan->copies[i];
        const ty_core_device *source = device_of(plan, copy->source);
        const ty_core_device *target = device_of(plan, copy->target);
        if (source == NULL || target == NULL) {
            continue;
        }
        if (!ty_link_is_sound(source, target) && ty_link_bandwidth(source, target) > 0) {
            space = space != NULL ? space : ty_arena_allocate(&attempt->arena, 4, CHECK_BYTES);
            if (space == NULL) {
                return ty_preparation_out_of_memory(error);
            }
            TY_TRY(check_link(attempt, best_copy(plan, copy), space, error));
        }
        if (!ty_link_is_sound(source, target)) {
            attempt->feedback->link_failed = true;
            status =
                ty_fail(error, TY_DEVICE_ERROR, "a direct copy from %s to %s delivered wrong bytes",
                        source->name, target->name);
        }
    }
    return status;
}
