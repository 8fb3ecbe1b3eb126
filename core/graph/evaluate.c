/* Computing constants on the host. Views cost nothing, and each result is freed after its last
   reader. */
#include "graph/view.h"

#include <stdlib.h>

enum { KEPT_BYTES = 4096 };

typedef struct step {
    ty_term *term;
    struct step **inputs;
    uint32_t input_count;
    uint32_t readers;
    struct step *parent; /* while the steps are found */
    struct step *next;   /* in the order of computing */
    struct step *viewed; /* whose memory `data` is */
    ty_operand operand;
    const void *data;
    void *owned;
} step;

typedef struct evaluation {
    ty_arena arena;
    ty_graph *keeper;
    ty_table known; /* terms' ids to positions in `steps` */
    step **steps;
    uint32_t count;
    step *first;
} evaluation;

static ty_status out_of_memory(ty_error *error) {
    return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory while computing a constant");
}

static step *find_step(evaluation *run, ty_term *term) {
    ty_key key = {0};
    ty_key_add(&key, term->id);
    uint32_t known = ty_table_find(&run->known, key);
    if (known != TY_NONE && run->steps != NULL) {
        return run->steps[known];
    }
    step *item = ty_arena_allocate(&run->arena, 1, sizeof *item);
    step **inputs = ty_arena_allocate(&run->arena, term->input_count, sizeof *inputs);
    step **steps = ty_arena_grow(&run->arena, run->steps, run->count, sizeof *steps);
    if (item == NULL || inputs == NULL || steps == NULL ||
        !ty_table_set(&run->known, &run->arena, key, run->count)) {
        return NULL;
    }
    item->term = term;
    item->inputs = inputs;
    run->steps = steps;
    steps[run->count++] = item;
    return item;
}

/* Links the steps so that each follows its inputs, with `root` last. */
static bool order_steps(evaluation *run, ty_term *root) {
    step **tail = &run->first;
    step *current = find_step(run, root);
    if (current == NULL) {
        return false;
    }
    while (current != NULL) {
        const ty_term *term = current->term;
        if (term->data != NULL || current->input_count == term->input_count) {
            *tail = current;
            tail = &current->next;
            current = current->parent;
            continue;
        }
        step *input = find_step(run, term->inputs[current->input_count]);
        if (input == NULL) {
            return false;
        }
        current->inputs[current->input_count++] = input;
        if (input->readers++ == 0) {
            input->parent = current;
            current = input;
        }
    }
    return true;
}

static void finish_reading(const evaluation *run, step *item) {
    for (; item != NULL && --item->readers == 0; item = item->viewed) {
        free(item->owned);
        item->owned = NULL;
        if (item->term->op == TY_TERM_WEIGHT && run->keeper == NULL) {
            ty_weight_drop(item->term->stored, 0, item->term->stored->bytes);
        }
    }
}

static void join_parts(const step *item, void *target) {
    ty_operand box = item->operand;
    uint32_t axis = item->term->index;
    for (uint32_t i = 0; i < item->input_count; i++) {
        const step *part = item->inputs[i];
        box.shape[axis] = part->operand.shape[axis];
        ty_operand_copy(&box, target, &part->operand, part->data);
        box.offset += box.shape[axis] * box.strides[axis];
    }
}

/* How many consecutive elements each element of `operand` applies to, if it is constant along the
   trailing axes; with 1, its last axis is read element by element. */
static int64_t repeated_run(const ty_operand *operand) {
    int64_t run = 1;
    for (uint32_t axis = operand->rank; axis-- > 0;) {
        if (operand->shape[axis] != 1 && operand->strides[axis] != 0) {
            break;
        }
        run *= operand->shape[axis];
    }
    return run;
}

/* Folding a batch norm multiplies every weight, which the reference would take seconds over. */
static bool is_scaling(const step *item) {
    const ty_term *term = item->term;
    return (term->opcode == TY_EXPR_MUL || term->opcode == TY_EXPR_DIV) &&
           ty_dtype_register(term->dtype) == TY_F32 && term->form.rank > 0;
}

static ty_status scale(const step *item, void *target, ty_error *error) {
    const step *values = item->inputs[0];
    const step *factors = item->inputs[1];
    ty_operand source = factors->operand;
    int64_t elements = ty_operand_elements(&source);
    int64_t run = repeated_run(&source);
    for (int64_t left = run, axis = source.rank - 1; left > 1; axis--) {
        left /= source.shape[axis];
        source.shape[axis] = 1;
    }
    bool direct = item->term->dtype == TY_F32;
    float *by = malloc((size_t)(elements / run + (direct ? 0 : elements)) * sizeof *by);
    if (by == NULL) {
        return out_of_memory(error);
    }
    float *result = direct ? target : by + elements / run;
    ty_operand wide = ty_operand_dense(TY_F32, source.rank, source.shape);
    ty_operand_copy(&wide, by, &source, factors->data);
    wide = ty_view_dense(TY_F32, &item->term->form, TY_NO_AXIS);
    ty_operand_copy(&wide, result, &values->operand, values->data);
    for (int64_t row = 0; row < elements / run; row++) {
        float *line = result + row * run;
        float factor = by[row];
        if (item->term->opcode == TY_EXPR_MUL) {
            for (int64_t i = 0; i < run; i++) {
                line[i] *= factor;
            }
        } else {
            for (int64_t i = 0; i < run; i++) {
                line[i] /= factor;
            }
        }
    }
    if (!direct) {
        ty_operand_copy(&item->operand, target, &wide, result);
    }
    free(by);
    return TY_OK;
}

static ty_status run_reference(const step *item, void *target, ty_error *error) {
    const ty_term *term = item->term;
    void *data[TY_MAX_INPUTS + TY_MAX_OUTPUTS] = {0};
    ty_draft draft;
    ty_term_draft(term, &draft);
    for (uint32_t i = 0; i < item->input_count; i++) {
        ty_draft_add_input(&draft, &item->inputs[i]->operand);
        data[i] = (void *)item->inputs[i]->data;
    }
    ty_draft_add_output(&draft, &item->operand);
    data[item->input_count] = target;
    void *unwanted = NULL;
    if (term->op == TY_OP_TOP_K) {
        unwanted = malloc((size_t)ty_form_elements(&term->form) * sizeof(int64_t));
        if (unwanted == NULL) {
            return out_of_memory(error);
        }
        ty_draft_add_output(&draft, &item->operand);
        draft.operands[1].dtype = draft.operands[0].dtype;
        draft.operands[2].dtype = TY_I64;
        data[1 + term->index] = target;
        data[2 - term->index] = unwanted;
    }
    ty_status status = ty_op_reference(&draft.node, data, NULL, error);
    free(unwanted);
    if (status != TY_OK && term->label != NULL) {
        ty_error_prefix(error, "%s", term->label);
    }
    return status;
}

static ty_status compute(const step *item, void *target, ty_error *error) {
    const ty_term *term = item->term;
    if (term->op == TY_TERM_WEIGHT) {
        return ty_weight_fill(term->stored, target, error);
    }
    if (term->op == TY_TERM_CONCAT) {
        join_parts(item, target);
        return TY_OK;
    }
    if (term->op == TY_TERM_RESHAPE || term->opcode == TY_EXPR_CAST) {
        const step *source = item->inputs[0];
        ty_operand dense = ty_term_dense(source->term);
        dense.dtype = term->dtype;
        ty_operand_copy(&dense, target, &source->operand, source->data);
        return TY_OK;
    }
    return is_scaling(item) ? scale(item, target, error) : run_reference(item, target, error);
}

/* Sets the step's operand and data. A result that needs memory goes to `target`, if there is one.
 */
static ty_status take_step(const evaluation *run, step *item, void *target, ty_error *error) {
    const ty_term *term = item->term;
    item->operand = ty_term_dense(term);
    item->data = term->data;
    if (term->op == TY_TERM_WEIGHT && run->keeper != NULL) {
        ty_stored *weight = (ty_stored *)term->stored;
        atomic_store(run->keeper->for_plan ? &weight->planned_in : &weight->built_in, true);
    }
    if (item->data == NULL && term->op == TY_TERM_WEIGHT) {
        item->data = term->stored->data;
    }
    if (item->data != NULL) {
        return TY_OK;
    }
    if (ty_term_is_view(term)) {
        ty_operand window = item->inputs[0]->operand;
        if (ty_view_apply(term, &window)) {
            item->operand = window;
            item->viewed = item->inputs[0];
            item->data = item->viewed->data;
            return TY_OK;
        }
    }
    if (target == NULL) {
        target = item->owned = malloc(ty_term_bytes(term));
        if (target == NULL) {
            return out_of_memory(error);
        }
    }
    item->data = target;
    TY_TRY(compute(item, target, error));
    for (uint32_t i = 0; i < item->input_count; i++) {
        finish_reading(run, item->inputs[i]);
    }
    return TY_OK;
}

static ty_status keep_result(ty_graph *keeper, const step *item, ty_error *error) {
    ty_term *term = item->term;
    uint64_t bytes = ty_term_bytes(term);
    if (keeper == NULL || term->data != NULL || bytes > KEPT_BYTES) {
        return TY_OK;
    }
    /* This evaluation's memory must be freed, so the arena may not jump away. */
    jmp_buf *escape = keeper->arena.escape;
    keeper->arena.escape = NULL;
    void *kept = ty_arena_allocate(&keeper->arena, bytes, 1);
    keeper->arena.escape = escape;
    if (kept == NULL) {
        return out_of_memory(error);
    }
    ty_operand dense = ty_term_dense(term);
    ty_operand_copy(&dense, kept, &item->operand, item->data);
    term->data = kept;
    return TY_OK;
}

static ty_status take_steps(evaluation *run, const ty_operand *wanted, void *target,
                            ty_error *error) {
    for (step *item = run->first; item != NULL; item = item->next) {
        bool last = item->next == NULL;
        bool direct =
            last && wanted->dtype == item->term->dtype && (uintptr_t)target % sizeof(double) == 0;
        TY_TRY(take_step(run, item, direct ? target : NULL, error));
        TY_TRY(keep_result(run->keeper, item, error));
        if (last) {
            if (item->data != target) {
                ty_operand_copy(wanted, target, &item->operand, item->data);
            }
            item->readers = 1;
            finish_reading(run, item);
        }
    }
    return TY_OK;
}

ty_status ty_term_evaluate(ty_graph *keeper, ty_term *term, ty_dtype dtype, void *target,
                           ty_error *error) {
    ty_operand wanted = ty_view_dense(dtype, &term->form, TY_NO_AXIS);
    if (term->data != NULL) {
        ty_operand dense = ty_term_dense(term);
        ty_operand_copy(&wanted, target, &dense, term->data);
        return TY_OK;
    }
    evaluation run = {.keeper = keeper};
    ty_status status =
        order_steps(&run, term) ? take_steps(&run, &wanted, target, error) : out_of_memory(error);
    for (uint32_t i = 0; i < run.count; i++) {
        free(run.steps[i]->owned);
    }
    ty_arena_release(&run.arena);
    return status;
}
