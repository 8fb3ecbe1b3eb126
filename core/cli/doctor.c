/* tensoryard doctor: every plugin found, and what became of it. */
#include "cli/commands.h"
#include "cli/console.h"

#include <tensoryard/vendor.h>

static const char *state_name(ty_plugin_state state) {
    static const char *const names[] = {
        "unknown",
        [TY_PLUGIN_LOADED] = "loaded",
        [TY_PLUGIN_NO_DEVICE] = "no device",
        [TY_PLUGIN_BROKEN] = "skipped",
        [TY_PLUGIN_DISABLED] = "disabled",
        [TY_PLUGIN_NOT_NEEDED] = "not needed",
        [TY_PLUGIN_REPLACED] = "replaced",
    };
    return names[state < TY_COUNT(names) ? state : 0];
}

static void write_json(const ty_plugin_info *plugin, ty_writer *text) {
    ty_writer_item(text);
    ty_writer_text_member(text, "name", plugin->name);
    ty_writer_flag_member(text, "loaded", plugin->state == TY_PLUGIN_LOADED);
    ty_writer_text_member(text, "state", state_name(plugin->state));
    ty_writer_text_member(text, "reason", plugin->reason);
    ty_writer_count_member(text, "devices", plugin->device_count);
    ty_writer_text_member(text, "version", plugin->version);
    ty_writer_text_member(text, "description", plugin->description);
    ty_writer_text_member(text, "manifest", plugin->manifest);
    ty_writer_text_member(text, "library", plugin->library);
    ty_writer_printf(text, "}");
}

static void write_detail(const char *label, const char *detail, ty_writer *text) {
    if (detail != NULL && detail[0] != '\0') {
        ty_writer_printf(text, "  %-9s ", label);
        ty_writer_plain(text, detail);
        ty_writer_printf(text, "\n");
    }
}

static void write_text(const ty_plugin_info *plugin, ty_writer *text) {
    ty_writer_printf(text, "\n");
    ty_writer_plain(text, plugin->name);
    ty_writer_printf(text, ": %s", state_name(plugin->state));
    if (plugin->device_count > 0) {
        ty_writer_printf(text, ", %u device%s", plugin->device_count,
                         plugin->device_count == 1 ? "" : "s");
    }
    ty_writer_printf(text, "\n");
    write_detail("why", plugin->reason, text);
    write_detail("about", plugin->description, text);
    write_detail("version", plugin->version, text);
    write_detail("manifest", plugin->manifest, text);
}

static void write_ops(const ty_context *context, answer *out) {
    ty_writer *text = &out->text;
    ty_op_info op = {.struct_size = sizeof op};
    for (uint32_t i = 0; ty_context_op(context, i, &op, NULL) == TY_OK; i++) {
        if (out->json) {
            ty_writer_item(text);
            ty_writer_text_member(text, "name", op.name);
            ty_writer_text_member(text, "plugin", op.plugin);
            ty_writer_text_member(text, "help", op.help);
            ty_writer_flag_member(text, "decomposes", op.decomposes);
            ty_writer_printf(text, "}");
        } else {
            ty_writer_printf(text, "%s  ", i == 0 ? "\nOps that plugins define:\n" : "");
            ty_writer_plain(text, op.name);
            ty_writer_printf(text, ": ");
            ty_writer_plain(text, op.help);
            ty_writer_printf(text, "\n");
        }
    }
}

ty_status command_doctor(const command_line *line, answer *out, ty_error *error) {
    if (options_value(line, FLAG_VERBOSE) == NULL) {
        (void)console_set_level(TY_LOG_INFO);
    }
    ty_context *context = NULL;
    TY_TRY(options_context(line, true, &context, error));
    ty_writer *text = &out->text;
    if (out->json) {
        ty_writer_printf(text, "{");
        ty_writer_text_member(text, "version", ty_version());
        ty_writer_list_member(text, "plugins");
    } else if (ty_context_plugin_count(context) > 0) {
        ty_writer_printf(text, "Tensoryard %s\n", ty_version());
    } else {
        ty_writer_printf(text,
                         "Tensoryard %s found no plugin. Install one into tensoryard/plugins "
                         "beside the library, or name its folder in core.plugin_path.\n",
                         ty_version());
    }
    ty_plugin_info plugin = {.struct_size = sizeof plugin};
    for (uint32_t i = 0; ty_context_plugin(context, i, &plugin, NULL) == TY_OK; i++) {
        (out->json ? write_json : write_text)(&plugin, text);
    }
    if (out->json) {
        ty_writer_printf(text, "]");
        ty_writer_list_member(text, "ops");
    }
    write_ops(context, out);
    ty_status status = ty_context_check(context, error);
    if (out->json) {
        ty_writer_printf(text, "]");
        ty_writer_text_member(text, "problem", status == TY_OK ? NULL : error->message);
        ty_writer_printf(text, "}\n");
    }
    out->stands = true;
    ty_context_release(context);
    return status;
}
