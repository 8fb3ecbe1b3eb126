/* Which nodes a device takes, and the layout that it wants for weights. */
#include "sim.h"

#include <string.h>

/* The one packed layout: a header that is never read, then the elements in column-major order. */
enum { COLUMN_MAJOR = 1, HEADER_BYTES = 64 };

static bool is_packable(const ty_operand *operand) {
    bool packable = (operand->flags & TY_OPERAND_CONSTANT) != 0 &&
                    ty_dtype_is_float(operand->dtype) && !ty_operand_is_dynamic(operand);
    for (uint32_t axis = 0; axis < operand->rank; axis++) {
        packable &=
            operand->packing != 0 || operand->shape[axis] == 1 || operand->strides[axis] != 0;
    }
    return packable;
}

ty_operand sim_packed_window(const ty_operand *operand) {
    ty_operand window = *operand;
    window.packing = 0;
    window.offset = HEADER_BYTES / ty_dtype_bytes(operand->dtype, 1);
    int64_t stride = 1;
    for (uint32_t axis = 0; axis < operand->rank; axis++) {
        window.strides[axis] = stride;
        stride *= operand->shape[axis];
    }
    return window;
}

static uint64_t packed_bytes(const ty_operand *operand) {
    return HEADER_BYTES + (uint64_t)ty_dtype_bytes(operand->dtype, ty_operand_elements(operand));
}

ty_status sim_pack(ty_device *device, const ty_packing *packing, const ty_operand *source,
                   const void *data, void *target, ty_error *error) {
    if (packing->layout != COLUMN_MAJOR || packing->bytes != packed_bytes(source) ||
        (uintptr_t)target % 64 != 0) {
        sim_lock(device);
        sim_report_misuse(device, error, TY_INVALID_ARGUMENT,
                          "the packing of %s is not the one asked for, or its target is unaligned",
                          ty_shape_text(source->rank, source->shape).text);
        sim_unlock(device);
        return TY_INVALID_ARGUMENT;
    }
    ty_operand window = sim_packed_window(source);
    memset(target, SIM_POISON, HEADER_BYTES);
    ty_operand_copy(&window, target, source, data);
    return TY_OK;
}

static bool has_strided_operand(const ty_node *node) {
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        const ty_operand *operand = ty_node_operand(node, i);
        if (operand->packing == 0 && !ty_operand_is_dense(operand)) {
            return true;
        }
    }
    return false;
}

void sim_judge(const sim_settings *settings, const ty_node *node, ty_support *support) {
    ty_error problem;
    if (node->op >= TY_OP_CUSTOM || ty_op_name(node->op) == NULL) {
        (void)ty_decline(support, "op %u is unknown", node->op);
    } else if (sim_op_set_has(&settings->unsupported, node->op)) {
        (void)ty_decline(support, "%s is among its unsupported_ops", ty_op_name(node->op));
    } else if (ty_op_validate(node, &problem) != TY_OK) {
        (void)ty_decline(support, "%s", problem.message);
    } else if (settings->npu && sim_npu_foreign_type(node) != 0) {
        (void)ty_decline(support, "it has only int8 and f16, not %s",
                         ty_dtype_text(sim_npu_foreign_type(node)));
    } else if (!settings->epilogues && node->op != TY_OP_ELEMENTWISE && node->program_length != 0) {
        (void)ty_decline(support, "epilogues are not supported");
    } else if (settings->dense_only && node->op != TY_OP_COPY && has_strided_operand(node)) {
        (void)ty_decline(support, "strided operands are not supported");
    } else {
        support->supported = 1;
        support->scratch_bytes = node->op != TY_OP_COPY ? settings->scratch_bytes : 0;
        support->private_bytes = settings->code_bytes;
        if (settings->packing && (node->op == TY_OP_MATMUL || node->op == TY_OP_CONV) &&
            is_packable(ty_node_input(node, 1))) {
            support->packing[1] = (ty_packing){COLUMN_MAJOR, packed_bytes(ty_node_input(node, 1))};
        }
    }
}
