/* tensoryard config: the settings in force, and where each comes from. */
#include "cli/commands.h"
#include "cli/console.h"

#include <string.h>

enum { ORIGIN_COLUMN = 32 };

static const char *source_name(const ty_setting_info *setting) {
    return setting->is_default ? "default" : setting->file == NULL ? "command line" : "file";
}

static void write_json(const ty_setting_info *setting, ty_writer *text) {
    ty_writer_item(text);
    ty_writer_text_member(text, "section", setting->section);
    ty_writer_text_member(text, "key", setting->key);
    ty_writer_text_member(text, "value", setting->value);
    ty_writer_text_member(text, "source", source_name(setting));
    ty_writer_text_member(text, "file", setting->file);
    ty_writer_limit_member(text, "line", setting->line);
    ty_writer_text_member(text, "help", setting->help);
    ty_writer_text_member(text, "choices", setting->choices);
    ty_writer_printf(text, "}");
}

/* The text is itself an INI file. */
static void write_line(const ty_setting_info *setting, bool with_help, ty_writer *text) {
    if (with_help) {
        ty_writer_printf(text, "; ");
        ty_writer_plain(text, setting->help);
        if (setting->choices != NULL) {
            ty_writer_printf(text, ": ");
            ty_writer_plain(text, setting->choices);
        }
        ty_writer_printf(text, "\n");
    }
    size_t start = text->length;
    const char *quote = strpbrk(setting->value, ";#\"'") == NULL ? ""
                        : strchr(setting->value, '"') == NULL    ? "\""
                        : strchr(setting->value, '\'') == NULL   ? "'"
                                                                 : "";
    ty_writer_plain(text, setting->key);
    ty_writer_printf(text, " = %s", quote);
    ty_writer_plain(text, setting->value);
    ty_writer_printf(text, "%s", quote);
    size_t width = text->length - start;
    ty_writer_printf(text, "%*s ; ", width < ORIGIN_COLUMN ? (int)(ORIGIN_COLUMN - width) : 0, "");
    if (setting->file == NULL) {
        ty_writer_printf(text, "%s\n", source_name(setting));
    } else {
        ty_writer_plain(text, setting->file);
        ty_writer_printf(text, ":%u\n", setting->line);
    }
}

ty_status command_config(const command_line *line, answer *out, ty_error *error) {
    ty_context *context = NULL;
    TY_TRY(options_context(line, true, &context, error));
    ty_writer *text = &out->text;
    ty_writer_printf(text, "%s", out->json ? "{\"settings\": [" : "");
    const char *section = "";
    ty_setting_info setting = {.struct_size = sizeof setting};
    for (uint32_t i = 0; ty_context_setting(context, i, &setting, NULL) == TY_OK; i++) {
        if (out->json) {
            write_json(&setting, text);
            continue;
        }
        if (strcmp(section, setting.section) != 0) {
            section = setting.section;
            ty_writer_printf(text, "%s[", i == 0 ? "" : "\n");
            ty_writer_plain(text, section);
            ty_writer_printf(text, "]\n");
        }
        write_line(&setting, options_value(line, FLAG_VERBOSE) != NULL, text);
    }
    ty_writer_printf(text, "%s", out->json ? "]}\n" : "");
    ty_error problem;
    if (ty_context_check(context, &problem) != TY_OK) {
        console_warn("%s", problem.message);
    }
    ty_context_release(context);
    return TY_OK;
}
