/* The builder's reductions, norms and transforms. */
#include "graph/view.h"

#include <inttypes.h>

ty_value ty_reduce(ty_graph *graph, ty_combine kind, ty_value x, uint32_t axes) {
    ty_term *source = ty_graph_term(graph, x);
    ty_attributes attributes = {0};
    attributes.reduce.axes = axes;
    attributes.reduce.kind = kind;
    return ty_graph_value(graph, ty_term_op(graph, TY_OP_REDUCE, 1, &source, &attributes));
}

static ty_value along_axis(ty_graph *graph, ty_op op, ty_combine kind, ty_value x, int32_t axis,
                           uint32_t flags) {
    ty_term *source = ty_graph_term(graph, x);
    ty_attributes attributes = {0};
    attributes.along.kind = kind;
    attributes.along.flags = flags;
    if (source == NULL || !ty_graph_axis(graph, source, axis, &attributes.along.axis)) {
        return 0;
    }
    uint32_t known = op == TY_OP_SOFTMAX ? TY_ALONG_LOG
                     : op == TY_OP_SCAN  ? TY_ALONG_EXCLUSIVE | TY_ALONG_REVERSE
                                         : TY_ALONG_REVERSE;
    if ((flags & ~known) != 0) {
        ty_graph_report(graph, TY_UNSUPPORTED, "%s has no flag %#x", ty_op_name(op),
                        flags & ~known);
        return 0;
    }
    return ty_graph_value(graph, ty_term_op(graph, op, 1, &source, &attributes));
}

ty_value ty_arg_reduce(ty_graph *graph, ty_combine kind, ty_value x, int32_t axis, uint32_t flags) {
    return along_axis(graph, TY_OP_ARG_REDUCE, kind, x, axis, flags);
}

ty_value ty_scan(ty_graph *graph, ty_combine kind, ty_value x, int32_t axis, uint32_t flags) {
    return along_axis(graph, TY_OP_SCAN, kind, x, axis, flags);
}

ty_value ty_softmax(ty_graph *graph, ty_value x, int32_t axis) {
    return along_axis(graph, TY_OP_SOFTMAX, 0, x, axis, 0);
}

ty_value ty_log_softmax(ty_graph *graph, ty_value x, int32_t axis) {
    return along_axis(graph, TY_OP_SOFTMAX, 0, x, axis, TY_ALONG_LOG);
}

ty_value ty_top_k(ty_graph *graph, ty_combine kind, ty_value x, int32_t axis, int64_t count,
                  ty_value *out_positions) {
    if (out_positions != NULL) {
        *out_positions = 0;
    }
    ty_term *source = ty_graph_term(graph, x);
    ty_attributes attributes = {0};
    attributes.along.kind = kind;
    if (source == NULL || !ty_graph_axis(graph, source, axis, &attributes.along.axis)) {
        return 0;
    }
    uint32_t along = attributes.along.axis;
    if (count < 0 || count > source->form.shape[along]) {
        ty_graph_report(graph, TY_INVALID_ARGUMENT,
                        "cannot take the top %" PRId64 " along axis %u of %s", count, along,
                        ty_form_text(&source->form).text);
        return 0;
    }
    ty_term model = {.op = TY_OP_TOP_K,
                     .dtype = source->dtype,
                     .input_count = 1,
                     .inputs = &source,
                     .form = source->form,
                     .attributes = &attributes};
    model.form.shape[along] = count;
    model.form.scalars[along] = 0;
    ty_term *values = ty_term_infer(graph, &model);
    model.dtype = TY_I64;
    model.index = 1;
    ty_term *positions = ty_term_infer(graph, &model);
    if (values == NULL || positions == NULL) {
        return 0;
    }
    if (!values->folded && !positions->folded) {
        values->twin = positions;
        positions->twin = values;
    }
    if (out_positions != NULL) {
        *out_positions = ty_graph_value(graph, positions);
    }
    return ty_graph_value(graph, values);
}

/* A norm's scale or bias, which may be held in another float type, or `fallback` for none. */
static ty_term *parameter(ty_graph *graph, ty_value value, double fallback, ty_dtype dtype,
                          const ty_form *form) {
    ty_term *term =
        value != 0 ? ty_graph_term(graph, value) : ty_term_number(graph, dtype, fallback);
    if (term != NULL && term->dtype != dtype && ty_dtype_is_float(term->dtype)) {
        term = ty_term_cast(graph, term, dtype);
    }
    return ty_term_expand(graph, term, form);
}

static ty_value normalise_rows(ty_graph *graph, ty_value x, ty_value scale, ty_value bias,
                               double epsilon, bool rms) {
    ty_term *inputs[3] = {ty_graph_term(graph, x)};
    if (inputs[0] == NULL) {
        return 0;
    }
    uint32_t count = 1;
    if (scale != 0 || bias != 0) {
        inputs[count++] = parameter(graph, scale, 1, inputs[0]->dtype, &inputs[0]->form);
    }
    if (bias != 0) {
        inputs[count++] = parameter(graph, bias, 0, inputs[0]->dtype, &inputs[0]->form);
    }
    ty_attributes attributes = {0};
    attributes.norm.epsilon = epsilon;
    attributes.norm.rms = rms;
    return ty_graph_value(graph, ty_term_op(graph, TY_OP_LAYER_NORM, count, inputs, &attributes));
}

ty_value ty_layer_norm(ty_graph *graph, ty_value x, ty_value scale, ty_value bias, double epsilon) {
    return normalise_rows(graph, x, scale, bias, epsilon, false);
}

ty_value ty_rms_norm(ty_graph *graph, ty_value x, ty_value scale, double epsilon) {
    return normalise_rows(graph, x, scale, 0, epsilon, true);
}

ty_value ty_group_norm(ty_graph *graph, ty_value x, int64_t groups, ty_value scale, ty_value bias,
                       double epsilon) {
    ty_term *inputs[3] = {ty_graph_term(graph, x)};
    if (inputs[0] == NULL) {
        return 0;
    }
    const ty_form *form = &inputs[0]->form;
    if (form->rank < 2 || groups < 1 || form->shape[1] % groups != 0) {
        ty_graph_report(graph, TY_INVALID_ARGUMENT,
                        "the channels of %s, on axis 1, do not make %" PRId64 " equal groups",
                        ty_form_text(form).text, groups);
        return 0;
    }
    ty_form channels = {.rank = 1, .shape = {form->shape[1]}};
    inputs[1] = parameter(graph, scale, 1, inputs[0]->dtype, &channels);
    inputs[2] = parameter(graph, bias, 0, inputs[0]->dtype, &channels);
    ty_attributes attributes = {0};
    attributes.norm.epsilon = epsilon;
    attributes.norm.group_size = form->shape[1] != 0 ? form->shape[1] / groups : 1;
    return ty_graph_value(graph, ty_term_op(graph, TY_OP_GROUP_NORM, 3, inputs, &attributes));
}

ty_value ty_fft(ty_graph *graph, ty_value x, uint32_t axes, uint32_t inverse) {
    ty_term *source = ty_graph_term(graph, x);
    if (source == NULL) {
        return 0;
    }
    double length = 1;
    for (uint32_t axis = 0; axis < source->form.rank; axis++) {
        if ((axes >> axis & 1U) != 0 && source->form.shape[axis] != 0) {
            length *= (double)source->form.shape[axis];
        }
    }
    ty_attributes attributes = {0};
    attributes.fft.axes = axes;
    attributes.fft.inverse = inverse != 0;
    attributes.fft.scale = inverse != 0 ? 1 / length : 1;
    return ty_graph_value(graph, ty_term_op(graph, TY_OP_FFT, 1, &source, &attributes));
}
