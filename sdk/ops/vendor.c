/* Vendors' ops. What their rules answer is checked here, so that a mistake in one is an error that
   names it. */
#include "vendor.h"

#include <string.h>

enum { WORD = 8 };

/* ---- Attributes ---- */

static uint64_t value_bytes(ty_dtype dtype, uint64_t count) {
    return dtype == TY_U8 ? count : count * WORD;
}

static uint64_t record_bytes(ty_dtype dtype, uint64_t count) {
    return WORD + (value_bytes(dtype, count) / WORD + 1) * WORD;
}

const void *ty_vendor_attribute(const ty_vendor_op *op, const ty_node *node, uint32_t index,
                                uint32_t *out_count) {
    const char *data = node->custom_data;
    uint64_t offset = 0;
    for (uint32_t i = 0; i < op->attribute_count && offset + WORD <= node->custom_size; i++) {
        const ty_named_attribute *declared = &op->attributes[i];
        uint64_t count = 0;
        memcpy(&count, data + offset, sizeof count);
        uint64_t end = offset + record_bytes(declared->dtype, count);
        if (count > UINT32_MAX || end > node->custom_size ||
            (declared->count != 0 && count != declared->count)) {
            break;
        }
        if (i == index) {
            if (out_count != NULL) {
                *out_count = (uint32_t)count;
            }
            return data + offset + WORD;
        }
        offset = end;
    }
    return NULL;
}

static const char *kind_of(ty_dtype dtype) {
    return dtype == TY_U8 ? "text" : dtype == TY_I64 ? "integers" : dtype == TY_F64 ? "reals" : "?";
}

static ty_status match_attributes(const ty_vendor_op *op, const ty_named_attribute *given,
                                  uint32_t count, const ty_named_attribute **chosen,
                                  ty_error *error) {
    for (const ty_named_attribute *item = given; item != NULL && item < given + count; item++) {
        const char *name = item->name != NULL ? item->name : "";
        uint32_t i = 0;
        while (i < op->attribute_count && strcmp(op->attributes[i].name, name) != 0) {
            i++;
        }
        if (i == op->attribute_count || chosen[i] != NULL) {
            return ty_invalid(error, "attribute '%.100s' is %s", name,
                              i == op->attribute_count ? "not one of its own" : "given twice");
        }
        const ty_named_attribute *declared = &op->attributes[i];
        if (item->count != 0 && (item->dtype != declared->dtype || item->values == NULL)) {
            return ty_invalid(error, "attribute '%s' takes %s, not %s", name,
                              kind_of(declared->dtype),
                              item->values != NULL ? kind_of(item->dtype) : "NULL");
        }
        if (declared->count != 0 && item->count != declared->count) {
            return ty_invalid(error, "attribute '%s' has %u values, and takes %u", name,
                              item->count, declared->count);
        }
        chosen[i] = item;
    }
    return TY_OK;
}

ty_status ty_vendor_encode(const ty_vendor_op *op, const ty_named_attribute *given, uint32_t count,
                           void *data, uint32_t *out_size, ty_error *error) {
    const ty_named_attribute *chosen[TY_MAX_ATTRIBUTES] = {0};
    TY_TRY(match_attributes(op, given, count, chosen, error));
    uint64_t size = 0;
    for (uint32_t i = 0; i < op->attribute_count; i++) {
        const ty_named_attribute *item = chosen[i] != NULL ? chosen[i] : &op->attributes[i];
        ty_dtype dtype = op->attributes[i].dtype;
        uint64_t values = item->count;
        if (values != 0 && item->values == NULL) {
            return ty_invalid(error, "attribute '%s' must be given", item->name);
        }
        if (size + record_bytes(dtype, values) > UINT32_MAX) {
            return ty_fail(error, TY_OVER_LIMIT, "its attributes take over 4 GiB");
        }
        if (data != NULL) {
            char *record = memset((char *)data + size, 0, record_bytes(dtype, values));
            memcpy(record, &values, WORD);
            memcpy(record + WORD, values != 0 ? item->values : "", value_bytes(dtype, values));
        }
        size += record_bytes(dtype, values);
    }
    *out_size = (uint32_t)size;
    return TY_OK;
}

/* ---- The table ---- */

static bool is_in_namespace(const char *name, const char *plugin) {
    size_t length = strlen(plugin);
    for (const char *dot; (dot = strchr(name, '.')) != NULL; name = dot + 1) {
        if ((size_t)(dot - name) == length && strncmp(name, plugin, length) == 0) {
            return name[strlen(name) - 1] != '.';
        }
    }
    return false;
}

ty_status ty_vendor_op_check(const ty_vendor_op *op, const char *plugin, ty_error *error) {
    if (op->name == NULL || !is_in_namespace(op->name, plugin)) {
        return ty_invalid(error, "the op '%.100s' is not named in its namespace, as in %s.Name",
                          op->name != NULL ? op->name : "", plugin);
    }
    if (op->shape == NULL || op->least_inputs > op->most_inputs ||
        op->most_inputs > TY_MAX_INPUTS || op->output_count < 1 ||
        op->output_count > TY_MAX_OUTPUTS || op->attribute_count > TY_MAX_ATTRIBUTES) {
        return ty_invalid(error,
                          "%s needs a shape rule, 1 to %d outputs, and at most %d inputs and %d "
                          "attributes",
                          op->name, TY_MAX_OUTPUTS, TY_MAX_INPUTS, TY_MAX_ATTRIBUTES);
    }
    for (uint32_t i = 0; i < op->attribute_count; i++) {
        if (op->attributes == NULL || op->attributes[i].name == NULL ||
            kind_of(op->attributes[i].dtype)[0] == '?') {
            return ty_invalid(error, "attribute %u of %s needs a name, and i64, f64 or u8", i,
                              op->name);
        }
    }
    return TY_OK;
}

/* ---- Shapes ---- */

static ty_status check_call(const ty_node *node, const ty_vendor_op *op, ty_error *error) {
    if (node->input_count < op->least_inputs || node->input_count > op->most_inputs) {
        return ty_invalid(error, "it takes %u to %u inputs, not %u", op->least_inputs,
                          op->most_inputs, node->input_count);
    }
    if (op->attribute_count > 0 &&
        ty_vendor_attribute(op, node, op->attribute_count - 1, NULL) == NULL) {
        return ty_invalid(error, "its attributes are not those that it declares");
    }
    for (uint32_t i = 0; (op->flags & TY_VENDOR_RUN_TIME_EXTENTS) == 0 && i < node->input_count;
         i++) {
        if (ty_operand_is_dynamic(ty_node_input(node, i))) {
            return ty_fail(error, TY_UNSUPPORTED, "it takes no run-time extents");
        }
    }
    return TY_OK;
}

/* Whether some input has that bound and that run-time extent. */
static bool has_extent(const ty_node *node, int64_t bound, uint16_t scalar) {
    for (uint32_t i = 0; i < node->input_count; i++) {
        const ty_operand *input = ty_node_input(node, i);
        for (uint32_t axis = 0; axis < input->rank; axis++) {
            if (input->shape[axis] == bound && input->extent_scalar[axis] == scalar) {
                return true;
            }
        }
    }
    return false;
}

/* Makes what a shape rule gave a dense operand. */
static ty_status settle_output(const ty_node *node, ty_operand *output, ty_error *error) {
    TY_TRY(ty_expect_shape(output, error));
    TY_TRY(ty_expect_type(output, "an output", TY_PLAIN, error));
    ty_operand dense = ty_operand_dense(output->dtype, output->rank, output->shape);
    for (uint32_t axis = 0; axis < output->rank; axis++) {
        uint16_t scalar = dense.extent_scalar[axis] = output->extent_scalar[axis];
        if (scalar != 0 && !has_extent(node, output->shape[axis], scalar)) {
            return ty_invalid(error, "axis %u has a run-time extent that no input has", axis);
        }
    }
    *output = dense;
    return TY_OK;
}

ty_status ty_vendor_check(ty_draft *draft, bool may_add_outputs, ty_error *error) {
    const ty_node *node = &draft->node;
    const ty_vendor_op *op = node->custom_rules;
    TY_TRY(check_call(node, op, error));
    bool adds = may_add_outputs && node->output_count == 0;
    if (!adds && node->output_count != op->output_count) {
        return ty_invalid(error, "it has %u outputs, not %u", op->output_count, node->output_count);
    }
    ty_operand natural[TY_MAX_OUTPUTS];
    ty_operand *outputs[TY_MAX_OUTPUTS];
    for (uint32_t i = 0; i < TY_MAX_OUTPUTS; i++) {
        natural[i] = (ty_operand){.struct_size = sizeof(ty_operand)};
        outputs[i] = &natural[i];
    }
    ty_error refusal = {.message = "its shape rule refuses it"};
    ty_status status = op->shape(node, outputs, &refusal);
    if (status != TY_OK) {
        return ty_fail(error, status, "%.2000s", refusal.message);
    }
    for (uint32_t i = 0; i < op->output_count; i++) {
        if (settle_output(node, &natural[i], error) != TY_OK) {
            ty_error_prefix(error, "its shape rule is wrong about output %u", i);
            return TY_INVALID_ARGUMENT;
        }
        if (adds) {
            ty_draft_add_output(draft, &natural[i]);
        }
        ty_operand *given = &draft->operands[node->input_count + i];
        TY_TRY(ty_expect_same_type(given, "an output", natural[i].dtype, error));
        TY_TRY(ty_match_shape(given, &natural[i], 0, "an output", error));
    }
    return TY_OK;
}

/* ---- Splitting and decomposing ---- */

static bool take_cut(const ty_node *node, const ty_vendor_cut *cut, ty_split_axis *axis) {
    *axis = (ty_split_axis){.granule = ty_greater(cut->granule, 1)};
    memcpy(axis->operand_axis, cut->operand_axis, sizeof axis->operand_axis);
    for (uint32_t i = node->input_count + node->output_count; i-- > 0;) {
        const ty_operand *operand = ty_node_operand(node, i);
        int along = (int)cut->operand_axis[i];
        if (along == TY_NO_AXIS && i < node->input_count) {
            continue;
        }
        if (along < 0 || along >= (int)operand->rank ||
            (axis->extent != 0 && operand->shape[along] != axis->extent)) {
            return false;
        }
        axis->extent = operand->shape[along];
    }
    return true;
}

/* A cut that does not fit the node is left out. */
void ty_vendor_split(ty_split_list *list) {
    const ty_vendor_op *op = list->node->custom_rules;
    for (uint32_t index = 0; op->cut != NULL && index < TY_MAX_SPLIT_AXES; index++) {
        ty_vendor_cut cut = {.granule = 0};
        memset(cut.operand_axis, TY_NO_AXIS, sizeof cut.operand_axis);
        if (op->cut(list->node, index, &cut) == 0) {
            return;
        }
        ty_split_axis axis;
        if (take_cut(list->node, &cut, &axis)) {
            ty_split_add(list, &axis);
        }
    }
}

typedef struct relay {
    const ty_emitter *emitter;
    const ty_node *whole;
    ty_status status; /* of the first failure, whatever the rule makes of it */
    bool emitted;
} relay;

static ty_status relay_temporary(void *context, ty_operand *operand, ty_error *error) {
    relay *self = context;
    ty_operand widened;
    ty_struct_copy(&widened, sizeof widened, operand);
    self->status = self->status != TY_OK ? self->status : ty_expect_shape(&widened, error);
    if (self->status == TY_OK) {
        self->status = self->emitter->temporary(self->emitter->context, &widened, error);
        operand->tensor = widened.tensor;
    }
    return self->status;
}

static ty_status relay_part(void *context, const ty_node *node, ty_error *error) {
    relay *self = context;
    ty_draft part;
    if (self->status == TY_OK) {
        self->status = node->op == TY_OP_CUSTOM || node->op == TY_OP_UPDATE
                           ? ty_invalid(error, "a part is a vendor's op or an update")
                           : ty_op_settle(&part, node, error);
    }
    if (self->status == TY_OK) {
        part.node.name = self->whole->name;
        part.node.flags = self->whole->flags;
        self->emitted = true;
        self->status = self->emitter->emit(self->emitter->context, &part.node, error);
    }
    return self->status;
}

ty_status ty_vendor_decompose(const ty_node *node, const ty_emitter *emitter, ty_error *error) {
    relay through = {.emitter = emitter, .whole = node};
    ty_emitter checked = {&through, relay_temporary, relay_part};
    ty_error cause = {.message = "it has no simpler parts"};
    const ty_vendor_op *op = node->custom_rules;
    ty_status status =
        op->decompose != NULL ? op->decompose(node, &checked, &cause) : TY_UNSUPPORTED;
    status = through.status != TY_OK ? through.status : status;
    if (status == TY_OK && !through.emitted) {
        status = TY_UNSUPPORTED;
    } else if (status == TY_UNSUPPORTED && through.emitted) {
        status = TY_INVALID_ARGUMENT;
    }
    return status == TY_OK ? TY_OK : ty_fail(error, status, "%s: %.1800s", op->name, cause.message);
}
