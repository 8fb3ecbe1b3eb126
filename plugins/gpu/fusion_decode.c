/* A step of decoding in one kernel: rotary embeddings of a query and a key, if there are any, the
   updates of both caches, and attention. */
#include "attention.h"
#include "fusion.h"

#include <string.h>

enum { SHORTEST_RUN = 3, LONGEST_RUN = 5 };
enum { BATCH, HEAD, ROW, COLUMN };
enum { ROTATED, COSINES, SINES };

typedef struct decode_step {
    gpu_lowering members[LONGEST_RUN];
    uint32_t count;
    uint32_t rotations; /* the set of those members */
    gpu_view new_key, new_value;
    gpu_view angles[2][2]; /* the cosines and sines of the query, and of the key */
    gpu_decode_extras extras;
} decode_step;

static gpu_lowering *attention_of(decode_step *step) {
    return &step->members[step->count - 1];
}

static const gpu_lowering *writer_of(const decode_step *step, ty_op op, const ty_operand *operand) {
    for (uint32_t index = 0; index + 1 < step->count; index++) {
        const gpu_lowering *member = &step->members[index];
        if (member->node->op == op && ty_node_output(member->node, 0)->tensor == operand->tensor) {
            return member;
        }
    }
    return NULL;
}

/* Whether an update adds one row to all of the cache that attention reads as `cache`. */
static bool appends_to(const gpu_lowering *update, const gpu_view *cache) {
    if (update->outputs[0].rank != 4) {
        return false;
    }
    ty_update_attributes attributes = update->node->attributes.update;
    const ty_operand *bounds = ty_node_input(update->request->bounds, 0);
    const gpu_view *target = update->outputs;
    bool appends = attributes.axis == ROW && attributes.scalar != 0 && bounds->shape[ROW] == 1 &&
                   !ty_operand_is_dynamic(bounds) && target->address == cache->address &&
                   target->dtype == cache->dtype && gpu_view_has_lines(target, COLUMN, GPU_VECTOR);
    for (uint32_t axis = 0; axis < 4; axis++) {
        appends = appends && (axis == ROW || target->shape[axis] == cache->shape[axis]) &&
                  (cache->shape[axis] == 1 || target->strides[axis] == cache->strides[axis]);
    }
    return appends;
}

/* `view` shows the output of a rotary node by batch and head. Makes it show that node's input so,
   and gives its angles, which must be the same for every head. */
static bool trace_rotation(const gpu_lowering *rotary, gpu_view *view, gpu_view out_angles[2]) {
    if (rotary == NULL) {
        return false;
    }
    const gpu_view *output = rotary->outputs;
    uint32_t last = output->rank - 1;
    bool traced = !ty_operand_is_dynamic(ty_node_output(rotary->request->bounds, 0)) &&
                  output->address == view->address && output->shape[last] == view->shape[COLUMN] &&
                  output->strides[last] == 1 && view->strides[COLUMN] == 1 &&
                  gpu_view_elements(output) == gpu_view_elements(view);
    gpu_view given[3];
    for (int input = ROTATED; input <= SINES; input++) {
        const gpu_view *source = &rotary->inputs[input];
        given[input] = (gpu_view){source->address,
                                  source->dtype,
                                  4,
                                  {view->shape[BATCH], view->shape[HEAD], 1, source->shape[last]},
                                  {0, 0, 0, source->strides[last]}};
        for (uint32_t axis = BATCH; axis <= HEAD; axis++) {
            uint32_t own = 0;
            while (own < last && (output->shape[own] != view->shape[axis] ||
                                  output->strides[own] != view->strides[axis])) {
                own++;
            }
            traced = traced && (own < last || view->shape[axis] == 1);
            given[input].strides[axis] = view->shape[axis] > 1 ? source->strides[own] : 0;
        }
        traced = traced &&
                 (input == ROTATED || (source->dtype == TY_F32 && given[input].strides[HEAD] == 0 &&
                                       source->shape[last] % GPU_VECTOR == 0 &&
                                       gpu_view_has_lines(&given[input], COLUMN, GPU_VECTOR)));
    }
    *view = given[ROTATED];
    memcpy(out_angles, given + COSINES, 2 * sizeof *given);
    return traced;
}

static bool find_rotations(decode_step *step, const gpu_lowering *key_update) {
    gpu_lowering *attention = attention_of(step);
    const gpu_lowering *rotaries[] = {
        writer_of(step, TY_OP_ROTARY, ty_node_input(attention->node, GPU_QUERY)),
        writer_of(step, TY_OP_ROTARY, ty_node_input(key_update->node, 0)),
    };
    bool found = rotaries[0] != rotaries[1] &&
                 trace_rotation(rotaries[0], &attention->inputs[GPU_QUERY], step->angles[0]) &&
                 trace_rotation(rotaries[1], &step->new_key, step->angles[1]) &&
                 rotaries[0]->node->attributes.rotary.interleaved ==
                     rotaries[1]->node->attributes.rotary.interleaved;
    for (int table = 0; found && table < 2; table++) {
        const gpu_view *pair[] = {&step->angles[0][table], &step->angles[1][table]};
        found = pair[0]->address == pair[1]->address &&
                pair[0]->strides[BATCH] == pair[1]->strides[BATCH] &&
                pair[0]->shape[COLUMN] == pair[1]->shape[COLUMN];
        step->rotations |= 1U << (rotaries[table] - step->members);
    }
    step->extras.cosines = &step->angles[0][0];
    step->extras.sines = &step->angles[0][1];
    step->extras.interleaved = found && rotaries[0]->node->attributes.rotary.interleaved != 0;
    return found;
}

/* The answer does not depend on the run's addresses or scalars. */
static bool describe_step(decode_step *step, const gpu_request *requests, uint32_t count) {
    ty_error error;
    *step = (decode_step){.count = count};
    if (count != SHORTEST_RUN && count != LONGEST_RUN) {
        return false;
    }
    for (uint32_t index = 0; index < count; index++) {
        if (gpu_lowering_init(&step->members[index], &requests[index], &error) != TY_OK) {
            return false;
        }
    }
    gpu_lowering *attention = attention_of(step);
    const gpu_lowering *updates[] = {
        writer_of(step, TY_OP_UPDATE, ty_node_input(attention->node, GPU_KEY)),
        writer_of(step, TY_OP_UPDATE, ty_node_input(attention->node, GPU_VALUE)),
    };
    const ty_operand *result = ty_node_output(attention->request->bounds, 0);
    if (updates[0] == NULL || updates[1] == NULL || result->shape[ROW] != 1 ||
        ty_node_input(attention->request->bounds, GPU_KEY)->shape[ROW] < 2 ||
        ty_operand_is_dynamic(result) || updates[0] == updates[1] ||
        !appends_to(updates[0], &attention->inputs[GPU_KEY]) ||
        !appends_to(updates[1], &attention->inputs[GPU_VALUE]) ||
        updates[0]->node->attributes.update.scalar != updates[1]->node->attributes.update.scalar) {
        return false;
    }
    step->new_key = updates[0]->inputs[0];
    step->new_value = updates[1]->inputs[0];
    step->extras = (gpu_decode_extras){
        .new_key = &step->new_key,
        .new_value = &step->new_value,
        .position_scalar = updates[0]->node->attributes.update.scalar - 1,
    };
    if (count == LONGEST_RUN && !find_rotations(step, updates[0])) {
        return false;
    }
    ty_dtype dtype = attention->inputs[GPU_QUERY].dtype;
    return step->new_key.dtype == dtype && step->new_value.dtype == dtype &&
           gpu_view_has_lines(&step->new_key, COLUMN, GPU_VECTOR) &&
           gpu_view_has_lines(&step->new_value, COLUMN, GPU_VECTOR) &&
           gpu_suits_decode_attention(attention);
}

static bool is_step(const gpu_run *run) {
    const ty_node *last = gpu_run_node(run, run->count - 1);
    if (last == NULL || last->op != TY_OP_ATTENTION) {
        return false;
    }
    gpu_trial trials[LONGEST_RUN];
    gpu_request requests[LONGEST_RUN];
    for (uint32_t index = 0; index < run->count; index++) {
        requests[index] = *gpu_trial_init(&trials[index], run->target, gpu_run_node(run, index));
    }
    decode_step step;
    bool fuses = describe_step(&step, requests, run->count) &&
                 gpu_run_uses(run, ty_node_output(last, 0)->tensor) == 1;
    for (uint32_t index = 0; fuses && index + 1 < run->count; index++) {
        uint32_t tensor = ty_node_output(gpu_run_node(run, index), 0)->tensor;
        fuses = (step.rotations >> index & 1) != 0 ? gpu_run_owns(run, tensor, 2)
                                                   : gpu_run_uses(run, tensor) == 2;
    }
    return fuses && gpu_run_is_disjoint(run, step.rotations);
}

uint32_t gpu_match_decode(gpu_run run) {
    ty_op op = gpu_run_node(&run, 0)->op;
    if (op != TY_OP_ROTARY && op != TY_OP_UPDATE) {
        return 0;
    }
    run.count = LONGEST_RUN;
    if (is_step(&run)) {
        return run.count;
    }
    run.count = SHORTEST_RUN;
    return is_step(&run) ? run.count : 0;
}

ty_status gpu_lower_decode(const gpu_request *requests, uint32_t count, ty_error *error) {
    decode_step step;
    if (!describe_step(&step, requests, count)) {
        return ty_fail(error, TY_INTERNAL, "its nodes no longer form a step of decoding");
    }
    attention_of(&step)->error = error;
    return gpu_emit_decode_attention(attention_of(&step), &step.extras);
}
