/* Finds all that a model needs and the importer lacks, so that one message lists it. */
#include "program.h"

#include <inttypes.h>

/* The text that a message has room for, beside the file's name. */
enum { LIST_BYTES = 1600 };

void gaps_add(onnx_task *task, onnx_gaps *gaps, const char *kind, const char *name) {
    ty_key key = {0};
    ty_key_add_bytes(&key, kind, strlen(kind));
    ty_key_add_bytes(&key, name, strlen(name));
    if (ty_table_find(&gaps->seen, key) == TY_NONE) {
        ty_table_set(&gaps->seen, task->arena, key, 0);
        *APPEND(task, gaps->names.items, gaps->names.count) =
            ty_arena_printf(task->arena, "%s%.120s", kind, name);
    }
}

/* Ops that meant something else before the oldest opset. */
static bool has_older_meaning(const onnx_step *step) {
    static const char *const changed[] = {"BatchNormalization",
                                          "Cast",
                                          "Dropout",
                                          "GRU",
                                          "LSTM",
                                          "PRelu",
                                          "Pad",
                                          "RNN",
                                          "Selu",
                                          "Tile",
                                          "Upsample"};
    for (size_t i = 0; i < TY_COUNT(changed); i++) {
        if (strcmp(step->node->op_type, changed[i]) == 0) {
            return true;
        }
    }
    return attribute_find(step->attributes, "broadcast") != NULL &&
           attribute_find(step->attributes, "axis") != NULL;
}

static void check_op(onnx_task *task, onnx_gaps *gaps, const onnx_step *step) {
    const onnx_node *node = step->node;
    bool standard = node->domain[0] == '\0';
    if (step->op == NULL) {
        gaps->other_domains |= !standard;
        gaps_add(task, gaps, "op ",
                 standard
                     ? node->op_type
                     : ty_arena_printf(task->arena, "%.60s.%.60s", node->domain, node->op_type));
    } else if (standard && step->opset < 1) {
        task_fail(task, TY_INVALID_FILE, "node '%s' uses op %s, but ONNX's opset is not imported",
                  node->name, node->op_type);
    } else if (standard && step->opset > NEWEST_OPSET) {
        gaps_add(task, gaps, "opset ",
                 ty_arena_printf(task->arena, "%" PRId64 " (the newest known is %d)", step->opset,
                                 NEWEST_OPSET));
    } else if (standard && step->opset < OLDEST_OPSET && has_older_meaning(step)) {
        gaps_add(task, gaps, "op ",
                 ty_arena_printf(task->arena, "%s before opset %d", node->op_type, OLDEST_OPSET));
    }
}

/* Widening a narrow integer keeps its meaning only where it is at once dequantised. */
static void check_tensor(onnx_task *task, onnx_gaps *gaps, const onnx_tensor *tensor,
                         bool dequantised) {
    if (tensor != NULL &&
        (tensor->type->dtype == 0 || (tensor->type->packed_bits != 0 && !dequantised))) {
        gaps_add(task, gaps, "type ", tensor->type->name);
    }
}

static void check_block(onnx_task *task, onnx_gaps *gaps, const onnx_program *program,
                        const onnx_block *block) {
    for (uint32_t i = 0; i < block->step_count; i++) {
        const onnx_step *step = block->steps[i];
        check_op(task, gaps, step);
        bool dequantises =
            step->op == &function_call_op || strcmp(step->node->op_type, "DequantizeLinear") == 0;
        for (uint32_t j = 0; j < step->inputs.count; j++) {
            check_tensor(task, gaps, program->slots[step->inputs.items[j]].tensor, dequantises);
        }
        for (uint32_t j = 0; j < step->attributes.count; j++) {
            check_tensor(task, gaps, step->attributes.items[j].tensor, false);
            if (step->attributes.items[j].sparse) {
                gaps_add(task, gaps, "type ", "sparse tensor");
            }
        }
        for (size_t j = 0; j < TY_COUNT(step->bodies) && step->bodies[j] != NULL; j++) {
            check_block(task, gaps, program, step->bodies[j]);
        }
    }
    for (uint32_t i = 0; i < block->outputs.count; i++) {
        check_tensor(task, gaps, program->slots[block->outputs.items[i]].tensor, false);
    }
}

void gaps_find(onnx_task *task, onnx_gaps *gaps, const onnx_program *program) {
    check_block(task, gaps, program, program->main);
}

void gaps_report(onnx_task *task, const onnx_gaps *gaps) {
    if (gaps->names.count == 0) {
        return;
    }
    const char *list = gaps->names.items[0];
    uint32_t listed = 1;
    for (; listed < gaps->names.count && strlen(list) < LIST_BYTES; listed++) {
        list = ty_arena_printf(task->arena, "%s, %s", list, gaps->names.items[listed]);
    }
    if (listed < gaps->names.count) {
        list = ty_arena_printf(task->arena, "%s, and %u more", list, gaps->names.count - listed);
    }
    task_fail(task, TY_UNSUPPORTED, "the model needs what is not implemented: %s%s", list,
              gaps->other_domains ? ". No loaded plugin defines those of other domains" : "");
}
