/* The ops that a context's plugins define. */
#include "graph/store.h"
#include "loader/loader.h"

#include <tensoryard/host_kit.h>
#include <tensoryard/vendor.h>

static ty_status gather_from(ty_context *context, const ty_module *module, ty_error *error) {
    if (module->state != TY_PLUGIN_LOADED) {
        return TY_OK;
    }
    ty_vendor_ops_extension table;
    ty_module_extension(module, TY_EXTENSION_VENDOR_OPS, &table, sizeof table);
    for (uint32_t i = 0; table.ops != NULL && i < table.op_count; i++) {
        ty_listed_op listed = {.plugin = module->name};
        ty_error problem;
        if (ty_struct_take(&listed.op, sizeof listed.op, table.ops, table.op_stride, i,
                           "ty_vendor_op", &problem) != TY_OK ||
            ty_vendor_op_check(&listed.op, module->name, &problem) != TY_OK) {
            ty_context_log(context, TY_LOG_WARNING, "plugin %s: an op is skipped: %s", module->name,
                           problem.message);
            continue;
        }
        ty_listed_op *ops =
            ty_arena_grow(&context->config.arena, context->ops, context->op_count, sizeof *ops);
        if (ops == NULL) {
            return ty_loader_out_of_memory(error);
        }
        context->ops = ops;
        ops[context->op_count++] = listed;
    }
    return TY_OK;
}

ty_status ty_ops_gather(ty_context *context, ty_error *error) {
    for (uint32_t i = 0; i < context->module_count; i++) {
        TY_TRY(gather_from(context, &context->modules[i], error));
    }
    return TY_OK;
}

uint32_t ty_context_op_count(const ty_context *context) {
    return context != NULL ? context->op_count : 0;
}

ty_status ty_context_op(const ty_context *context, uint32_t index, ty_op_info *info,
                        ty_error *error) {
    if (index >= ty_context_op_count(context)) {
        return ty_fail(error, TY_NOT_FOUND, "there is no op %u: the context has %u", index,
                       ty_context_op_count(context));
    }
    if (info == NULL || info->struct_size < sizeof info->struct_size) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "set struct_size to sizeof(ty_op_info)");
    }
    const ty_vendor_op *op = &context->ops[index].op;
    ty_op_info found = {.struct_size = info->struct_size,
                        .output_count = op->output_count,
                        .name = op->name,
                        .plugin = context->ops[index].plugin,
                        .help = op->help != NULL ? op->help : "",
                        .least_inputs = op->least_inputs,
                        .most_inputs = op->most_inputs,
                        .decomposes = op->decompose != NULL,
                        .attribute_count = op->attribute_count,
                        .attributes = op->attributes};
    memcpy(info, &found, found.struct_size < sizeof found ? found.struct_size : sizeof found);
    return TY_OK;
}

static void release_context(void *context) {
    ty_context_release(context);
}

ty_status ty_model_use_ops(ty_model *model, ty_context *context, ty_error *error) {
    if (model == NULL || context == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "ty_model_use_ops needs a model and a context");
    }
    if (context->op_count == 0) {
        return TY_OK;
    }
    ty_context_retain(context);
    TY_TRY(ty_model_attach(model, release_context, context, error));
    for (uint32_t i = 0; i < context->op_count; i++) {
        TY_TRY(ty_model_add_op(model, &context->ops[i].op, error));
    }
    return TY_OK;
}
