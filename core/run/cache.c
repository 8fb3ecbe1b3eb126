/* A session's prepared plans, in order of last use. */
#include "run/session.h"

static void add_key(ty_key *key, ty_key part) {
    ty_key_add(key, part.low);
    ty_key_add(key, part.high);
}

bool ty_call_input_decides_shape(const ty_session *session, const ty_call *call, uint32_t input) {
    ty_port port = {.struct_size = sizeof port};
    return ty_model_input(session->model, call->function, input, &port, NULL) == TY_OK &&
           (port.flags & TY_PORT_DECIDES_SHAPE) != 0;
}

ty_key ty_call_shapes_key(const ty_call *call) {
    ty_key key = {0};
    ty_key_add(&key, (uint64_t)call->function << 32 | call->input_count);
    for (uint32_t i = 0; i < call->input_count; i++) {
        add_key(&key, call->inputs[i]->type_key);
        add_key(&key, call->inputs[i]->place_key);
    }
    /* An output that is not there yet will be on the host, so those two share a plan. */
    for (uint32_t i = 0; call->outputs != NULL && i < call->output_count; i++) {
        const ty_tensor *output = call->outputs[i];
        if (output != NULL && !ty_key_equal(output->place_key, (ty_key){0})) {
            ty_key_add(&key, i);
            add_key(&key, output->place_key);
        }
    }
    return key;
}

static ty_key contents_key(const ty_signature *signature, const ty_call *call) {
    ty_key key = {0};
    for (uint32_t i = 0; i < signature->deciding_count; i++) {
        const ty_tensor *input = call->inputs[signature->deciding[i]];
        const void *data = ty_tensor_data(input);
        if (data != NULL) {
            ty_key_add_bytes(&key, data, (size_t)input->bytes);
        }
    }
    return key;
}

ty_prepared *ty_cache_find(ty_session *session, const ty_call *call, ty_key shapes) {
    for (ty_prepared **link = &session->cache; *link != NULL; link = &(*link)->next) {
        ty_prepared *prepared = *link;
        const ty_signature *signature = &prepared->signature;
        if (ty_key_equal(signature->shapes, shapes) &&
            ty_key_equal(signature->contents, contents_key(signature, call))) {
            *link = prepared->next;
            prepared->next = session->cache;
            session->cache = prepared;
            return prepared;
        }
    }
    return NULL;
}

static void adopt(ty_session *session, ty_prepared **link, ty_prepared *prepared) {
    prepared->next = *link;
    *link = prepared;
    ty_precedent_publish(&prepared->precedent, session->model, &session->selection, prepared->plan);
}

void ty_cache_replace(ty_session *session, ty_prepared **link, ty_prepared *old,
                      ty_prepared *prepared) {
    uint32_t *deciding = prepared->signature.deciding;
    memcpy(deciding, old->signature.deciding, old->signature.deciding_count * sizeof *deciding);
    prepared->signature = old->signature;
    prepared->signature.deciding = deciding;
    adopt(session, link, prepared);
    ty_prepared_release(old);
}

void ty_cache_insert(ty_session *session, ty_prepared *prepared, const ty_call *call) {
    ty_signature *signature = &prepared->signature;
    for (uint32_t i = 0; i < call->input_count; i++) {
        if (ty_call_input_decides_shape(session, call, i)) {
            signature->deciding[signature->deciding_count++] = i;
        }
    }
    signature->shapes = ty_call_shapes_key(call);
    signature->contents = contents_key(signature, call);
    adopt(session, &session->cache, prepared);
}

static ty_prepared *take(ty_prepared **link) {
    ty_prepared *prepared = *link;
    *link = prepared->next;
    return prepared;
}

ty_prepared *ty_cache_make_room(ty_session *session) {
    if (session->cache == NULL) {
        return NULL;
    }
    uint32_t count = 1;
    ty_prepared **oldest = &session->cache;
    while ((*oldest)->next != NULL) {
        oldest = &(*oldest)->next;
        count++;
    }
    return count >= session->selection.cached_plans ? take(oldest) : NULL;
}

bool ty_cache_evict(ty_session *session, const ty_core_device *device) {
    ty_prepared *oldest = NULL;
    for (ty_prepared *prepared = session->cache; prepared != NULL; prepared = prepared->next) {
        oldest = !prepared->asleep && ty_prepared_uses(prepared, device) ? prepared : oldest;
    }
    if (oldest != NULL) {
        ty_prepared_sleep(oldest);
    }
    return oldest != NULL;
}

void ty_cache_drop(ty_prepared **link) {
    ty_prepared_release(take(link));
}

void ty_cache_clear(ty_session *session) {
    while (session->cache != NULL) {
        ty_prepared_release(take(&session->cache));
    }
}
